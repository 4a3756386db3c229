"""Learn the conventions of a corpus from a sample of its pairs."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from seqtrain.data.casing import Casing
from seqtrain.data.transforms.transform import Pair
from seqtrain.text import numbers, spans
from seqtrain.text.accelerators import Accelerators
from seqtrain.text.capitals import LETTERS
from seqtrain.vocab.conventions import Conventions

_WORD_AND_STOP = regex.compile(r"(?<![\w.])(\p{L}[\p{L}\p{M}]*+(?:\.[\p{L}\p{M}]++)*+)(\. ++\S)?")
_LONGEST_ABBREVIATION = 8
_MOST_SPELLINGS = 50_000
_FEWEST_SPANS = 5  # of a kind, to say anything of it
_COPIED_SHARE = 2 / 3
_RAREST_SCRIPT = 0.001  # of all letters


def learn_conventions(pairs: Sequence[Pair]) -> Conventions:
    """What every step needs, since any model may split sentences and flag its outputs."""
    sources = [source for source, _ in pairs]
    scripts = scripts_of("".join(sources))
    return Conventions(
        abbreviations=_abbreviations(sources),
        scripts=sorted(s for s in scripts if scripts[s] >= _RAREST_SCRIPT * scripts.total()),
    )


def learn_for_real_text(pairs: Sequence[Pair]) -> Conventions:
    """The same, with what it takes to protect spans and fold capitals."""
    sources = [source for source, _ in pairs]
    casings = {
        "source": Casing.of_text("".join(sources)),
        "target": Casing.of_text("".join(target for _, target in pairs)),
    }
    outcomes = Counter(outcome for pair in pairs for outcome in _outcomes(*pair))
    totals = Counter(kind for kind, _ in outcomes.elements())
    usual = {
        kind: outcomes[kind, True] > _COPIED_SHARE * total
        for kind, total in sorted(totals.items())
        if total >= _FEWEST_SPANS
    }
    return Conventions(
        spellings=_spellings(sources, casings["source"]),
        dotless_sides=[side for side, casing in casings.items() if casing.has_dotless_i],
        swaps_separators=usual.pop("swapped separators", False),
        copies=usual,
        has_accelerators=bool(Accelerators.of(sources).marks),
    ).after(learn_conventions(pairs))


def scripts_of(text: str) -> Counter[str]:
    """How many letters each script has. A letter's name begins with that of its script."""
    scripts: Counter[str] = Counter()
    for char, times in Counter(unicodedata.normalize("NFKC", text)).items():
        if char.isalpha() and unicodedata.category(char) != "Lm":
            scripts[unicodedata.name(char, "").partition(" ")[0]] += times
    return scripts


def _abbreviations(texts: Sequence[str]) -> list[str]:
    """An abbreviation mostly has a stop with more text behind it, and an ordinary word has not."""
    counts = Counter(
        (word, bool(stop)) for text in texts for word, stop in _WORD_AND_STOP.findall(text)
    )
    return sorted(
        word
        for (word, goes_on), times in counts.items()
        if goes_on and times > max(1, counts[word, False]) and len(word) <= _LONGEST_ABBREVIATION
    )


def _spellings(texts: Sequence[str], casing: Casing) -> dict[str, str]:
    counts = Counter(word for text in texts for word in LETTERS.findall(text))
    commonest_last = reversed(counts.most_common(_MOST_SPELLINGS))
    return {casing.upper(word): word for word, _ in commonest_last}


def _outcomes(source: str, target: str) -> Iterator[tuple[str, bool]]:
    """Yield the kind of each guessed span and number, and whether the target has it too."""
    source = spans.blanked(source, spans.certain_spans(source))
    for kind, pattern in spans.GUESSED.items():
        yield from ((kind, found[0] in target) for found in pattern.finditer(source))
    if own := numbers.numbers_in(source):
        kept = numbers.numbers_in(target)
        yield from ((numbers.kind_of(number), number in kept) for number in own)
        for item in filter(numbers.WITH_SEPARATORS.fullmatch, numbers.NUMBER.findall(source)):
            yield "swapped separators", numbers.with_swapped_separators(item) in target
