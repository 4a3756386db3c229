"""Call transformers quietly, with errors that name the key, and without running a model's code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from seqtrain.errors import UserError, import_extra, is_out_of_memory

ADAPTER = "adapter_config.json"


class Pinned(str):
    """A hub name with the branch, tag or commit to take."""

    revision: str | None = None

    @classmethod
    def of(cls, name: str, revision: str | None) -> "Pinned":
        pinned = cls(name)
        pinned.revision = revision
        return pinned


def options_for(name: str) -> dict[str, Any]:
    """What every `from_pretrained` gets."""
    return {"revision": getattr(name, "revision", None), "trust_remote_code": False}


def base_of(name: str) -> str:
    """The model that an adapter is for. Any other name is its own base."""
    adapter = None if find_file(name, "config.json") else optional_json(name, ADAPTER)
    if not adapter:
        return name
    return Pinned.of(adapter["base_model_name_or_path"], adapter.get("revision"))


def transformers_package() -> Any:
    return import_extra("transformers", "a pretrained model", "hf")


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' bars and its reports on loading, and put its settings back afterwards."""
    settings = transformers_package().logging
    verbosity = settings.get_verbosity()
    has_bars = settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()


@contextmanager
def loading(name: str, key: str) -> Iterator[None]:
    """transformers has many kinds of error for a name or folder that it cannot use."""
    try:
        with quietly():
            yield
    except UserError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0][:300]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which seqtrain never runs"
        raise UserError(
            f"{key}: cannot load {name} ({cause}). Give a hub name, or a folder that "
            "save_pretrained wrote."
        ) from None


def read_config(name: str) -> Any:
    base = base_of(name)
    with nullcontext() if base == name else loading(base, f"the base of the adapter {name}"):
        return transformers_package().AutoConfig.from_pretrained(str(base), **options_for(base))


def read_tokenizer(name: str, **settings: Any) -> tuple[Any, Any]:
    """Return a model's tokenizer and its config."""
    config = read_config(name)
    factory = transformers_package().AutoTokenizer
    owner = name if find_file(name, "tokenizer_config.json") else base_of(name)
    return factory.from_pretrained(
        str(owner), config=config, **options_for(owner), **settings
    ), config


def is_encoder(config: Any) -> bool:
    """Whether a token sees later ones. BERT has a class for writing text, but is no decoder."""
    masked = type(config) in transformers_package().MODEL_FOR_MASKED_LM_MAPPING
    return masked and not getattr(config, "is_decoder", False)


def find_file(name: str, file: str) -> str | None:
    """Fetch one of a model's files, if it has it."""
    return transformers_package().utils.cached_file(
        str(name),
        file,
        revision=options_for(name)["revision"],
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )


def optional_json(name: str, file: str) -> Any:
    """The content of one of a model's files, or of the base's if it is an adapter."""
    path = find_file(name, file)
    if not path and file != ADAPTER and (base := base_of(name)) != name:
        path = find_file(base, file)
    return json.loads(Path(path).read_bytes()) if path else None


def without_code(config: bytes) -> bytes:
    """These keys can make transformers fetch code or kernels."""

    def kept(entries: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in entries.items() if k != "auto_map" and "implementation" not in k}

    return json.dumps(json.loads(config, object_hook=kept)).encode()
