"""Use a Hugging Face model as it is published, with the settings of the recipe that suits it."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.languages import standard_code
from seqtrain.errors import UserError
from seqtrain.models.pretrained.config import tokenizers
from seqtrain.models.sizes import Scale
from seqtrain.resources import RECIPES
from seqtrain.store.layout import CONFIG
from seqtrain.training.resolve import for_inputs
from seqtrain.training.trained import Trained
from seqtrain.vocab import hub
from seqtrain.vocab.vocabulary import Vocabulary

MODEL_KEYS = (
    "model.prompt",
    "model.separator",
    "model.source_language",
    "model.target_language",
    "model.revision",
    "model.template_arguments",
)
_LANGUAGES = ("model.source_language", "model.target_language")
_KEYS_OF_RECIPE = {
    "finetune_whisper": _LANGUAGES,
    "finetune_seq2seq": (*_LANGUAGES, "model.prompt", "model.separator"),
    "finetune_lm": ("model.prompt", "model.separator"),
    "finetune_chat": ("model.template_arguments",),
    "simcse": (),
}
# Without a corpus to measure, the cap only has to stop an output that never ends.
_DECODING = {"decode.max_length_ratio": 3.0, "decode.extra_length": 128}


def is_hub_model(path: Path) -> bool:
    """A name such as `runs/typo` is taken for a path, if there is a folder `runs`."""
    if path.exists():
        has_config = any((path / name).is_file() for name in ("config.json", hub.ADAPTER))
        return has_config and not (path / CONFIG).exists()
    is_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(path))
    return bool(is_name and not Path(path.parts[0]).exists() and find_spec("transformers"))


def _recipe_for(name: str) -> str:
    try:
        with hub.loading(name, "as a Hugging Face model"):
            tokenizer, network = hub.read_tokenizer(name)
    except UserError as error:
        raise UserError(
            f"{name} is not a run or model folder: it has no trained model. Taken {error}"
        ) from None
    if network.model_type == "whisper":
        return "finetune_whisper"
    if network.is_encoder_decoder:
        return "finetune_seq2seq"
    if hub.is_encoder(network):
        return "simcse"
    return "finetune_chat" if tokenizer.chat_template else "finetune_lm"


def keys_taken(name: str) -> tuple[str, ...]:
    """How the `model.*` keys begin that apply to this model."""
    return ("model.revision", *_KEYS_OF_RECIPE[_recipe_for(name)])


def _translates(config: Config, vocabulary: Vocabulary) -> bool:
    """Published translators have learnt from single sentences."""
    keys = config.model.arguments()
    is_told_to = keys["target_language"] or keys.get("prompt", "").lower().startswith("translate")
    is_marian = tokenizers(vocabulary)[0].config.model_type == "marian"
    return config.decode.split_sentences == "auto" and bool(is_told_to or is_marian)


def load_hub_model(name: str, model_keys: Sequence[str]) -> Trained:
    from seqtrain.config.compose import compose
    from seqtrain.training.build import build_model
    from seqtrain.training.loading import Loaded

    recipe = RECIPES / f"{_recipe_for(name)}.yaml"  # whatever the user's own recipes are called
    keys = [f"+recipe={recipe}", f"model.name={name}", "parallel.devices=1", *model_keys]
    try:
        config = compose(keys).config
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    if config.task.writes_text and not config.task.arguments()["metrics"]:
        config = compose([*keys, "task.metrics=[bleu,chrf]"]).config
    vocabulary = config.model.own_vocabulary(config.job)
    values = {
        **_DECODING,
        **for_inputs(config),
        "decode.split_sentences": _translates(config, vocabulary),
        "data.source_language": standard_code(keys_of(config).get("model.source_language") or ""),
        "data.target_language": standard_code(keys_of(config).get("model.target_language") or ""),
        "decode.control_characters": config.model.control_characters,
        **config.model.automatic(config.job, Scale(vocabulary, tokens=0)),
    }
    config = to_config(keys_of(config) | values)
    folders = (Path(name),) if Path(name).is_dir() else ()
    model = build_model(config, vocabulary).eval()
    return Loaded(config=config, vocabulary=vocabulary, folders=folders, model=model)
