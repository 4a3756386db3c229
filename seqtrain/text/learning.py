"""Learn the conventions of a corpus from a sample of its pairs."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import regex

from seqtrain.data.casing import Casing
from seqtrain.data.transforms.transform import Pair
from seqtrain.text import numbers, spans
from seqtrain.text.accelerators import Accelerators
from seqtrain.text.capitals import LETTERS
from seqtrain.vocab.conventions import Conventions

_WORD_AND_NEXT = regex.compile(  # the character after its stop, if any
    r"(?<![\w.])(\p{L}[\p{L}\p{M}]*+(?:\.[\p{L}\p{M}]++)*+)(?=\. ++(\S)|)"
)
_SHORT_WORD = 5
_MOST_SPELLINGS = 50_000
_FEWEST_CASES = 5  # to say anything of them
_USUAL_SHARE = 2 / 3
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
    return Conventions(
        spellings=_spellings(sources, casings["source"]),
        dotless_sides=[side for side, casing in casings.items() if casing.has_dotless_i],
        copies=_copies(pairs),
        swaps_separators=_is_usual([swapped for pair in pairs for swapped in _swaps(*pair)]),
        accelerator_mark=Accelerators.of(sources).marks,
    ).after(learn_conventions(pairs))


def scripts_of(text: str) -> Counter[str]:
    """How many letters each script has. A letter's name begins with that of its script."""
    scripts: Counter[str] = Counter()
    for char, times in Counter(unicodedata.normalize("NFKC", text)).items():
        if char.isalpha() and unicodedata.category(char) != "Lm":
            scripts[unicodedata.name(char, "").partition(" ")[0]] += times
    return scripts


def _abbreviations(texts: Sequence[str]) -> list[str]:
    """An abbreviation mostly has a stop with more text behind it, and an ordinary word has not.

    So has a verb that ends the sentences of paragraphs. Only a small letter or a digit after the
    stop rules that out, or else a short word that hardly ever stands otherwise.
    """
    found = Counter(pair for text in texts for pair in _WORD_AND_NEXT.findall(text))
    inside: Counter[str] = Counter()
    for (word, following), times in found.items():
        inside[word] += times * bool(following)
    proven = {word for word, following in found if following.islower() or following.isdigit()}

    def is_one(word: str) -> bool:
        otherwise = found[word, ""]
        if word in proven:
            return inside[word] > max(1, otherwise)
        return len(word) <= _SHORT_WORD and inside[word] >= _FEWEST_CASES * (1 + 4 * otherwise)

    return sorted(filter(is_one, inside))


def _spellings(texts: Sequence[str], casing: Casing) -> dict[str, str]:
    counts = Counter(word for text in texts for word in LETTERS.findall(text))
    commonest_last = reversed(counts.most_common(_MOST_SPELLINGS))
    return {casing.upper(word): word for word, _ in commonest_last}


def _is_usual(cases: Sequence[bool]) -> bool | None:
    return sum(cases) > _USUAL_SHARE * len(cases) if len(cases) >= _FEWEST_CASES else None


def _copies(pairs: Sequence[Pair]) -> dict[str, bool]:
    cases: dict[str, list[bool]] = defaultdict(list)
    for pair in pairs:
        for kind, is_copied in _outcomes(*pair):
            cases[kind].append(is_copied)
    return {kind: usual for kind in sorted(cases) if (usual := _is_usual(cases[kind])) is not None}


def _swaps(source: str, target: str) -> Iterator[bool]:
    for item in filter(numbers.WITH_SEPARATORS.fullmatch, numbers.NUMBER.findall(source)):
        yield numbers.with_swapped_separators(item) in target


def _outcomes(source: str, target: str) -> Iterator[tuple[str, bool]]:
    """Yield the kind of each guessed span and number, and whether the target has it too."""
    source = spans.blanked(source, spans.certain_spans(source))
    for kind, pattern in spans.GUESSED.items():
        yield from ((kind, found[0] in target) for found in pattern.finditer(source))
    if own := numbers.numbers_in(source):
        kept = numbers.numbers_in(target)
        yield from ((numbers.kind_of(number), number in kept) for number in own)
