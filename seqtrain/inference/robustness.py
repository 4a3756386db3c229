"""Score a translator on altered copies of its test data: what users paste into it."""

import string
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seqtrain.data.transforms.lexicon import WORD, Lexicon, links
from seqtrain.inference.runner import Runner
from seqtrain.progress import Progress
from seqtrain.store.files import as_json, write_text
from seqtrain.tasks.metrics import Summed, built_in_metrics
from seqtrain.text.glossary import times_used
from seqtrain.text.output import StepCounts
from seqtrain.text.segmenter import casing_of

Random = np.random.Generator
MOST_LINES = 1000
_LINES_WITH_ITEMS = 300
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def _letters(random: Random, number: int) -> str:
    return "".join(random.choice(list(string.ascii_lowercase), number))


_ITEMS: dict[str, Callable[[Random], str]] = {
    "A URL": lambda r: f"https://{_letters(r, 7)}.example/{_letters(r, 4)}?id={r.integers(999)}",
    "A placeholder": lambda r: str(r.choice(["{name}", "%s", "%(count)d", "{0}", "%1$s"])),
    "An emoji": lambda r: str(r.choice(["😀", "🦊", "👍🏽", "❤️", "🇪🇺"])),
    "A long number": lambda r: str(r.integers(10**7, 10**12)),
}


def _mistyped(text: str, random: Random) -> str:
    """Unlike `augment.typos`, it hits the key beside the right one, or leaves out an accent."""

    def slip(char: str) -> str:
        bare = unicodedata.normalize("NFD", char)[0]
        row = next((row for row in _KEYBOARD if char.lower() in row), None)
        if bare != char or not row:
            return bare if bare != char else chr(ord(char) ^ 1)
        place = row.index(char.lower())
        beside = str(random.choice([*row[max(0, place - 1) : place], *row[place + 1 : place + 2]]))
        return beside.upper() if char.isupper() else beside

    chars = list(text)
    for word in WORD.finditer(text):
        if word[0].isalpha() and random.random() < 0.1:
            place = int(random.integers(*word.span()))
            chars[place] = slip(chars[place])
    return "".join(chars)


@dataclass
class Robustness:
    """`lexicon` links the words of sources and references, which gives terms to ask for."""

    runner: Runner
    sources: Sequence[str]
    references: Sequence[str]
    lexicon: Lexicon

    def table(self) -> Iterator[str]:
        """Yield the lines of a Markdown table, each as soon as it is measured."""
        self._clean = self._translate("clean sentences", self.sources)
        yield "| Input | Result |\n|---|---|"
        yield f"| Clean sentences | {self._scores(self._clean, self.references)} |"
        yield f"| The same in capitals | {self._capitals()} |"
        yield f"| Four sentences on a line | {self._paragraphs()} |"
        for name, make in _ITEMS.items():
            yield f"| {name} | {self._items(name.lower(), make)} |"
        yield f"| A typing mistake in every tenth word | {self._typos()} |"
        yield f"| Required terms | {self._terms()} |"

    def _translate(
        self, what: str, texts: Sequence[str], runner: Runner | None = None
    ) -> list[str]:
        runner = runner or self.runner
        runner.findings.steps = StepCounts()
        rows = [{runner.inputs.fields[0]: text} for text in texts]
        with Progress(f"translating {what}"):
            return list(map(str, runner.answers(runner.inputs.examples(rows))))

    def _score(self, name: str, outputs: Sequence[str], references: Sequence[str]) -> float:
        summed = built_in_metrics(self.runner.bleu_tokenizer)[name].function
        assert isinstance(summed, Summed)
        return summed.statistics(outputs, [[reference] for reference in references]).of()

    def _scores(self, outputs: Sequence[str], references: Sequence[str]) -> str:
        bleu, chrf = (self._score(name, outputs, references) for name in ("bleu", "chrf"))
        return f"{bleu:.1f} BLEU, {chrf:.1f} chrF"

    def _against(self, outputs: Sequence[str], rows: Sequence[int]) -> str:
        """The BLEU of some altered lines, for that of the same lines unaltered."""
        references = [self.references[row] for row in rows]
        clean = self._score("bleu", [self._clean[row] for row in rows], references)
        return f"{self._score('bleu', outputs, references):.1f} BLEU for {clean:.1f}"

    def _capitals(self) -> str:
        languages = zip(("source", "target"), self.runner.config.data.languages, strict=True)
        source, target = (casing_of(*side, self.runner.vocabulary) for side in languages)
        outputs = self._translate("capitals", list(map(source.upper, self.sources)))
        share = np.mean([output == output.upper() for output in outputs])
        scores = self._scores(outputs, list(map(target.upper, self.references)))
        return f"{scores}; {share:.0%} in capitals"

    def _paragraphs(self) -> str:
        sources, singly, references = (
            [" ".join(texts[start : start + 4]) for start in range(0, len(texts), 4)]
            for texts in (self.sources, self._clean, self.references)
        )
        outputs = self._translate("paragraphs", sources)
        bleu, alone = (self._score("bleu", texts, references) for texts in (outputs, singly))
        length = sum(map(len, outputs)) / max(1, sum(map(len, singly)))
        return f"{bleu:.1f} BLEU for {alone:.1f} one at a time, with {length:.0%} of the length"

    def _items(self, what: str, make: Callable[[Random], str]) -> str:
        random = np.random.default_rng(0)
        sources = []
        items = [make(random) for _ in self.sources[:_LINES_WITH_ITEMS]]
        for source, item in zip(self.sources, items, strict=False):
            words = source.split(" ")
            words.insert(int(random.integers(len(words) + 1)), item)
            sources.append(" ".join(words))
        pairs = list(zip(self._translate(what, sources), items, strict=True))
        kept = sum(o.count(i) == s.count(i) for (o, i), s in zip(pairs, sources, strict=True))
        rests = [" ".join(output.replace(item, " ", 1).split()) for output, item in pairs]
        forced = self.runner.findings.steps.forced_spans
        rest = self._against(rests, range(len(items)))
        return f"kept in {kept} of {len(items)}, {forced} forced; the rest has {rest}"

    def _typos(self) -> str:
        random = np.random.default_rng(0)
        outputs = self._translate("mistakes", [_mistyped(text, random) for text in self.sources])
        return self._against(outputs, range(len(outputs)))

    def _terms(self) -> str:
        if not self.runner.config.augment.hints:
            return "no way to ask: it was trained without augment.hints"
        if not (terms := self._unused_terms()):
            return "found none that it does not use unasked"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "terms.jsonl")
            write_text(
                path, "".join(as_json({"source": s, "target": t}) + "\n" for s, t in terms.values())
            )
            runner = self.runner.with_values({"decode.glossary": str(path)})
        outputs = self._translate("terms", [self.sources[row] for row in terms], runner)
        used = sum(times_used(t, o) > 0 for (_, t), o in zip(terms.values(), outputs, strict=True))
        forced = runner.findings.steps.forced_terms
        return (
            f"{used} of {len(terms)} that it does not use unasked, {forced} forced; "
            f"{self._against(outputs, list(terms))}"
        )

    def _unused_terms(self) -> dict[int, tuple[str, str]]:
        """For some lines, a word of the reference that the clean output lacks, with its source.

        One glossary has to serve all these lines, so no term's source occurs in a second one.
        """
        terms: dict[int, tuple[str, str]] = {}
        seen: set[str] = set()
        for row, (source, reference) in enumerate(zip(self.sources, self.references, strict=True)):
            words = set(WORD.findall(source.lower()))
            found = links(self.lexicon, source, reference)
            pairs = [
                (source[slice(*link.source)], reference[slice(*link.target)]) for link in found
            ]
            new = [(s, t) for s, t in pairs if s.lower() not in seen and t.isalpha()]
            unused = [(s, t) for s, t in new if not times_used(t, self._clean[row])]
            if unused and not any(s.lower() in words for s, _ in terms.values()):
                terms[row] = max(unused, key=lambda pair: len(pair[1]))
                seen |= words
        return terms
