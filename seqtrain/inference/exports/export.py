"""Write a trained model in another library's format."""

from pathlib import Path
from shlex import quote

from seqtrain.config.inheritance import behaviour
from seqtrain.config.schema import Config
from seqtrain.errors import UserError
from seqtrain.generation.special_tokens import SpecialTokens
from seqtrain.inference.exports.exported import Exported
from seqtrain.inference.exports.folder import write_export
from seqtrain.inference.exports.pretrained import export_pretrained
from seqtrain.inference.exports.transformer import export_ctranslate2
from seqtrain.keys import nest, outside
from seqtrain.models.pretrained.wrappers import PretrainedSeq2Seq, Wrapper
from seqtrain.nn.weights import unwrapped
from seqtrain.progress import log
from seqtrain.store.files import write_json, write_text
from seqtrain.store.layout import GLOSSARY
from seqtrain.store.outputs import Outputs
from seqtrain.training.glossaries import store_glossary
from seqtrain.training.limits import input_limits
from seqtrain.training.loading import Loaded

_BEHAVIOUR = "seqtrain.json"
_PROGRAM = "example.py"


def export(loaded: Loaded, format: str, folder: Path, *, int8: bool) -> str:
    """Return a program that uses the export."""
    config, vocabulary = loaded.config, loaded.vocabulary
    exported = Exported(
        loaded.model, config, vocabulary, input_limits(config, vocabulary), folder, int8
    )
    special_tokens = _special_tokens(loaded) if format == "ctranslate2" else None
    left_out = f"the steps around the model are left out: {', '.join(config.decode.steps)}"
    with Outputs().folder(folder) as partial:
        program = _write(exported, format, partial)
        if config.decode.steps:
            program = f"# Unlike in seqtrain predict, {left_out}.\n{program}"
        write_text(partial / _PROGRAM, f"{program}\n")
        _write_behaviour(config, partial)
        if special_tokens:
            write_export(loaded, special_tokens, partial)
    if special_tokens:
        log.info("%s is a model too. For example: seqtrain serve %s", folder, quote(str(folder)))
    elif config.decode.steps:
        log.warning("%s. seqtrain.load and seqtrain predict have them, with the run.", left_out)
    return program


def _special_tokens(loaded: Loaded) -> SpecialTokens | None:
    """None unless it is a translator, whose export seqtrain can run by itself."""
    model = loaded.model
    if loaded.config.task.kind != "seq2seq" or not loaded.config.fields("evaluate").is_text_pair:
        return None
    if not isinstance(model, Wrapper):
        return SpecialTokens()
    if not isinstance(model, PretrainedSeq2Seq):
        return None
    source, target = loaded.vocabulary["source"], model.target
    return SpecialTokens(
        before_source=[source.pieces[id] for id in model.prefix_ids],
        after_source=[source.pieces[source.eos_id]],
        before_target=[target.pieces[id] for id in target.prefix_ids],
    )


def _write_behaviour(config: Config, folder: Path) -> None:
    """For other programs that serve the export."""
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
