"""The files that make a translator's export a model of seqtrain's: all but the weights."""

from dataclasses import asdict, dataclass
from pathlib import Path

from seqtrain.config.stored import (
    Stored,
    read_config,
    with_stored_glossary,
    without_training_code,
    write_config,
)
from seqtrain.config.tree import keys_of, to_config
from seqtrain.errors import UserError
from seqtrain.generation.special_tokens import SpecialTokens
from seqtrain.store.files import damaged, read_json, write_json
from seqtrain.store.layout import CONFIDENCE, GLOSSARY, SPECIAL_TOKENS
from seqtrain.text.review import Confidence
from seqtrain.training.trained import Trained, on_this_machine
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Export(Trained):
    special_tokens: SpecialTokens


def write_export(trained: Trained, special_tokens: SpecialTokens, folder: Path) -> None:
    keys = without_training_code(keys_of(trained.config))
    keys["decode.glossary"] = keys["decode.glossary"] and GLOSSARY
    write_config(folder, Stored(to_config(keys), trained.record))
    trained.vocabulary.save(folder)
    write_json(folder / SPECIAL_TOKENS, asdict(special_tokens))
    if trained.confidence:
        write_json(folder / CONFIDENCE, asdict(trained.confidence))


def read_export(folder: Path, trust: bool) -> Export:
    if not (folder / SPECIAL_TOKENS).exists():
        raise UserError(
            f"{folder} is in CTranslate2's format, but is no translator that seqtrain 0.2 or later "
            "has exported. Give the run. A chat or speech model also loads from an export in the "
            "format huggingface."
        )
    stored = read_config(folder, trust)
    special_tokens = read_json(folder / SPECIAL_TOKENS)
    places = vars(SpecialTokens()).keys()
    if special_tokens.keys() != places:
        raise damaged(folder / SPECIAL_TOKENS, f"it has to hold {', '.join(places)}")
    return Export(
        config=on_this_machine(with_stored_glossary(stored.config, folder)),
        vocabulary=Vocabulary.load(folder),
        record=stored.record,
        folders=(folder,),
        confidence=Confidence.load(folder),
        special_tokens=SpecialTokens(**special_tokens),
    )
