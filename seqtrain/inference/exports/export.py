"""Write a trained model in another library's format."""

from pathlib import Path

from seqtrain.config.inheritance import behaviour
from seqtrain.config.schema import Config
from seqtrain.errors import UserError
from seqtrain.inference.exports.exported import Exported
from seqtrain.inference.exports.pretrained import export_pretrained
from seqtrain.inference.exports.transformer import export_ctranslate2
from seqtrain.keys import nest, outside
from seqtrain.models.pretrained.wrappers import Wrapper
from seqtrain.nn.weights import unwrapped
from seqtrain.progress import log
from seqtrain.store.files import write_json
from seqtrain.store.layout import GLOSSARY
from seqtrain.store.outputs import Outputs
from seqtrain.training.glossaries import store_glossary
from seqtrain.training.limits import input_limits
from seqtrain.training.loading import Loaded

_BEHAVIOUR = "seqtrain.json"


def export(loaded: Loaded, format: str, folder: Path, *, int8: bool) -> str:
    """Return a program that uses the export."""
    config, vocabulary = loaded.config, loaded.vocabulary
    exported = Exported(
        loaded.model, config, vocabulary, input_limits(config, vocabulary), folder, int8
    )
    with Outputs().folder(folder) as partial:
        program = _write(exported, format, partial)
        _write_behaviour(config, partial)
    if not config.decode.steps:
        return program
    left_out = f"the steps around the model are left out: {', '.join(config.decode.steps)}"
    log.warning("%s. seqtrain.load and seqtrain predict have them.", left_out)
    return f"# Unlike in seqtrain predict, {left_out}.\n{program}"


def _write_behaviour(config: Config, folder: Path) -> None:
    """For the programs that serve the export."""
    keys = behaviour(config) | {"decode.glossary": config.decode.glossary and GLOSSARY}
    tags = sorted(set(filter(None, config.data.training_tags)))
    write_json(folder / _BEHAVIOUR, {**nest(outside(keys, "augment")), "tags": tags})
    store_glossary(config, folder)


def _write(exported: Exported, format: str, folder: Path) -> str:
    if isinstance(exported.model, Wrapper):
        return export_pretrained(exported, format, folder)
    name = type(unwrapped(exported.model)).__name__
    if format != "ctranslate2":
        raise UserError(
            f"transformers has no class for a {name}. Only pretrained models can be exported to it."
        )
    if exported.config.model.kind != "transformer":
        raise UserError(
            f"CTranslate2 has no layers for a {name}. Only model=transformer and pretrained models "
            "can be exported to it."
        )
    return export_ctranslate2(exported, folder)
