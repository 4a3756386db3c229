"""Open what a command names: a run, a model folder, an export, a published model, or several.

An export does without torch, and starts sooner without Hydra. So each is imported only once a
folder or a key calls for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.checks import TAUGHT_BY
from seqtrain.config.schema import Config
from seqtrain.config.stored import require_resolved
from seqtrain.data.config import LANGUAGE_KEYS, DataConfig, Split
from seqtrain.data.formats.delimited import DELIMITERS
from seqtrain.errors import UserError, import_extra
from seqtrain.inference.exports.folder import Export, read_export
from seqtrain.inference.files import GivenFiles
from seqtrain.inference.hub_models import MODEL_KEYS, is_hub_model, keys_taken, load_hub_model
from seqtrain.inference.runner import Runner
from seqtrain.progress import log
from seqtrain.store.files import Folder
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.training.code import changed_code
from seqtrain.training.trained import Trained


def _load(folder: Folder, trust: bool, model_keys: Sequence[str] = ()) -> Trained:
    """`model_keys` are overrides, if it is a Hugging Face model's name or folder."""
    path = Path(folder).expanduser()
    loaded: Trained
    if kind_of(path) is Kind.EXPORT:
        loaded = read_export(path, trust)
    elif is_hub_model(path):
        loaded = load_hub_model(str(path), model_keys)
    else:
        from seqtrain.training.loading import load_folder

        loaded = load_folder(path, trust)
    for name in changed_code(loaded.record.code, loaded.config):
        log.warning("the code of %s has changed since %s was trained", name, folder)
    return loaded


def _joined(members: Sequence[Trained], folders: Sequence[Folder]) -> Trained:
    if len(members) == 1:
        return members[0]
    from seqtrain.training.loading import Loaded, ensemble_of

    for folder, member in zip(folders, members, strict=True):
        if not isinstance(member, Loaded):
            raise UserError(f"{folder} is an export, and cannot join an ensemble. Give its run.")
    return ensemble_of([member for member in members if isinstance(member, Loaded)], folders)


def load_folders(folders: Sequence[Folder], trust: bool) -> Trained:
    """Several folders make an ensemble."""
    return _joined([_load(folder, trust) for folder in folders], folders)


def key_of(argument: str) -> str:
    from seqtrain.config.overrides import split_override

    return split_override(argument)[0]


def load_systems(
    systems: Sequence[Sequence[Path]], arguments: Sequence[str], given: GivenFiles, trust: bool
) -> list[Trained]:
    """Load a command's model or ensemble, and any rival. Each gets the keys that apply to it."""
    by_key = {key_of(argument): argument for argument in arguments}
    # The `model.*` keys say how to use a hub model, which has no config of ours.
    for_model = {key: by_key.pop(key) for key in list(by_key) if key.startswith(MODEL_KEYS)}
    published = [str(f) for folders in systems for f in folders if for_model and is_hub_model(f)]
    taken = {name: keys_taken(name) for name in published}
    takers = {key: [name for name in taken if key.startswith(taken[name])] for key in for_model}

    def load(folder: Path) -> Trained:
        own = [for_model[key] for key, names in takers.items() if str(folder) in names or not names]
        return _load(folder, trust, own)

    loaded = [list(map(load, folders)) for folders in systems]
    firsts = [members[0].config for members in loaded]
    ready = []
    for folders, members, first in zip(systems, loaded, firsts, strict=True):
        own = [
            argument
            for key, argument in by_key.items()
            if _applies(key, first) or not any(_applies(key, other) for other in firsts)
        ]
        ready.append(_joined([_for_command(m, own, given) for m in members], folders))
    return ready


def open_runner(loaded: Trained) -> Runner:
    if isinstance(loaded, Export):
        import_extra("ctranslate2", "using an export", "export")
        from seqtrain.inference.export_runner import ExportRunner, open_translator

        return ExportRunner(loaded, open_translator(loaded))
    from seqtrain.inference.torch_runner import TorchRunner
    from seqtrain.training.loading import Loaded

    assert isinstance(loaded, Loaded)
    return TorchRunner(loaded, loaded.on_devices())


def _applies(key: str, config: Config) -> bool:
    if key == "decode.tag":
        return any(config.data.training_tags)
    if key in LANGUAGE_KEYS:  # which name what is unknown, and no tag names
        is_unknown = not config.data.languages[LANGUAGE_KEYS.index(key)]
        return is_unknown and not (key == LANGUAGE_KEYS[1] and any(config.data.training_tags))
    steps = (step for step in TAUGHT_BY if key.startswith(f"decode.{step}"))
    return all(getattr(config.augment, TAUGHT_BY[step]) for step in steps)


def _for_command(loaded: Trained, arguments: Sequence[str], given: GivenFiles) -> Trained:
    data = for_other_files(loaded) if given else loaded.config.data
    if table := given.table_for(loaded.config.fields("predict").inputs):
        data = replace(data, test=Split(path=str(table)))  # so that the keys for tables apply
    config = replace(loaded.config, data=data)
    if arguments:
        from seqtrain.config.compose import override

        config = override(config, arguments).config
    if config.decode.tag not in (None, *config.data.training_tags):  # one of an earlier training
        config = replace(config, data=replace(config.data, target_language=None))
    return replace(loaded, config=require_resolved(config))


def for_other_files(loaded: Trained) -> DataConfig:
    """What was said of the training files holds for others only where it can lose nothing."""
    data = loaded.config.data
    is_found_anyway = data.format().delimiter in tuple(DELIMITERS)
    return replace(
        data,
        header=(loaded.record.header or []) if data.header else None,
        delimiter=None if is_found_anyway else data.delimiter,
        audio_dir=None,
        allow=[],
    )
