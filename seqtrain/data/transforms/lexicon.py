"""Link some words of a source to their translations, by how often they occur together.

This is no full word alignment. The transforms need only a few sure links in each example, and the
Dice coefficient of two words over a sample of the corpus finds those in seconds.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.progress import Progress
from seqtrain.store.cache import cached, digest
from seqtrain.store.files import read_json, write_json

WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_STEM = 6  # characters, so that the forms of a word count together
_SAMPLE, _MOST_WORDS = 30_000, 40  # examples, and words on one side of each
_LEAST_COUNT = 2
_LEAST_DICE = 0.3

Span = tuple[int, int]
Lexicon = Mapping[str, str]  # from a source word's stem to that of its likeliest translation


class Link(NamedTuple):
    source: Span
    target: Span


def _stems(text: str) -> list[str]:
    return [word[:_STEM].lower() for word in WORD.findall(text)]


def learn_lexicon(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    numbers: dict[str, int] = {}

    def numbered(text: str) -> np.ndarray:
        stems = dict.fromkeys(_stems(text)[:_MOST_WORDS])
        return np.array([numbers.setdefault(stem, len(numbers)) for stem in stems], np.int64)

    examples = [(numbered(source), numbered(target)) for source, target in pairs]
    size = max(1, len(numbers))
    in_sources, in_targets = (np.bincount(np.concatenate(s)) for s in zip(*examples, strict=True))
    codes = np.concatenate([(s[:, None] * size + t).ravel() for s, t in examples])
    codes, together = np.unique(codes, return_counts=True)
    sources, targets = np.divmod(codes, size)
    dice = 2 * together / (in_sources[sources] + in_targets[targets])
    sure = np.flatnonzero((together >= _LEAST_COUNT) & (dice >= _LEAST_DICE))
    stems = list(numbers)
    best_last = sure[np.argsort(dice[sure], kind="stable")]
    return {stems[sources[pair]]: stems[targets[pair]] for pair in best_last}


def lexicon_of(selection: Selection) -> Lexicon:
    texts = selection.texts
    rows = sample_rows(selection, _SAMPLE, seed=0).tolist()

    def learn(folder: Path) -> None:
        with Progress("linking words"):
            sides = (texts.read(name, rows) for name in selection.fields.names)
            lexicon = learn_lexicon(zip(*sides, strict=True)) if rows else {}
        write_json(folder / "lexicon.json", {"stems": lexicon})

    folder = cached("lexicon", [texts.folder.name, digest(rows)], learn)
    return read_json(folder / "lexicon.json")["stems"]


def links(lexicon: Lexicon, source: str, target: str) -> Sequence[Link]:
    """Return the words that have one sure partner, in the source's order. A name is its own."""
    sources, targets = _unique_words(source), _unique_words(target)
    partners = {stem: stem if stem in targets else lexicon.get(stem) for stem in sources}
    claims = Counter(partners.values())
    return [
        Link(sources[stem], targets[partner])
        for stem, partner in partners.items()
        if partner in targets and claims[partner] == 1
    ]


def _unique_words(text: str) -> dict[str, Span]:
    words = [(word[0][:_STEM].lower(), word.span()) for word in WORD.finditer(text)]
    counts = Counter(stem for stem, _ in words)
    return {stem: span for stem, span in words if counts[stem] == 1}
