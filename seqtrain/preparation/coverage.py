"""Build a vocabulary outside a run, and measure how well it covers other files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from seqtrain.config.schema import Config
from seqtrain.data.fields.text import Tokens, describe_unknown
from seqtrain.data.files import Files
from seqtrain.data.texts import Texts
from seqtrain.progress import count
from seqtrain.store.outputs import Outputs
from seqtrain.training.sources import read_given_sources
from seqtrain.training.vocabularies import build_vocabulary


def build(config: Config, folder: Path, others: Sequence[Path]) -> Iterator[str]:
    """Write the vocabulary, and yield lines that describe it."""
    outputs = Outputs()
    outputs.check_folder(folder)
    checked = [Texts(Files(("source",), ((path,),)), config.data.format()) for path in others]
    sources = read_given_sources(config)
    vocabulary = build_vocabulary(config, sources.train, sources.tags)
    with outputs.folder(folder) as partial:
        vocabulary.save(partial)

    tokenizers = {"shared": vocabulary["source"]} if vocabulary.shared else vocabulary
    for name, tokenizer in tokenizers.items():
        yield f"{name} vocabulary: {len(tokenizer):,} entries"
        for texts in checked:
            encoded = Tokens(texts, "source", tokenizer)
            tokens = len(encoded.ids.values)
            lacking, commonest = encoded.unknowns(np.arange(len(texts)))
            rate = lacking / max(1, tokens)
            unknown = describe_unknown({"unknown_rate": rate, "commonest_unknown": commonest})
            amount = f"{count(tokens, 'token')}, {tokens / len(texts):.1f} a line"
            yield f"  {texts.files.paths[0]}: {amount}, {unknown}"
    yield f"to use it: vocab.path={folder}"
