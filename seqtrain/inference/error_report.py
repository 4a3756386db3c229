"""One self-contained HTML page that shows where a model fails."""

import difflib
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.data.scripts import UNSPACED
from seqtrain.inference.resampling import Interval
from seqtrain.progress import printable
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import chrf_statistics
from seqtrain.tasks.scoring import Scorer, split_texts

_SHOWN = 20
_LENGTH_GROUPS = 5
_LONGEST_TEXT = 2000
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+|\s+")
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>seqtrain evaluation</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 80em; padding: 0 1em }
table { border-collapse: collapse }
th, td { border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: start; vertical-align: top }
td { white-space: pre-wrap; overflow-wrap: break-word; max-width: 28em }
ins, del { text-decoration: none; color: #000 }
ins { background: #ffd6d6; border-bottom: 2px solid #c00 }
del { background: #d3f2d3; border-bottom: 2px dotted #070 }
</style>"""


@dataclass
class System:
    """One model's outputs, for the examples that are scored."""

    name: str
    scorer: Scorer
    evaluation: Evaluation

    def __post_init__(self) -> None:
        self.references = self.scorer.references(self.evaluation.texts)
        self.statistics = self.scorer.statistics(self.evaluation.outputs, self.evaluation.texts)
        self.outputs = [str(self.evaluation.outputs[index]) for index in self.references]

    @cached_property
    def sentence_scores(self) -> Array:
        references = list(self.references.values())
        chrf = self.statistics.get("chrf") or chrf_statistics(self.outputs, references)
        return np.array([chrf.score(row) for row in chrf.rows])


def page(ours: System, theirs: System | None, intervals: Mapping[str, Interval]) -> Iterator[str]:
    systems = [ours, theirs] if theirs else [ours]
    texts = ours.evaluation.texts
    sources = [" | ".join(split_texts(texts[index])[0].values()) for index in ours.references]
    yield _HEAD
    yield f"<h1>{_text(ours.name)}: {len(sources):,} examples</h1>"
    yield from _scores(systems, intervals)
    yield from _by_length(systems, sources)
    yield (
        "<p>Outputs are ranked by chrF. <ins>Marked in an output</ins>: what its closest reference "
        "lacks. <del>Marked in a reference</del>: what the output lacks.</p>"
    )
    order = np.argsort(ours.sentence_scores, kind="stable")
    yield from _examples("The worst outputs", [ours], sources, order)
    yield from _examples("The best outputs", [ours], sources, order[::-1])
    if theirs:
        gaps = np.abs(ours.sentence_scores - theirs.sentence_scores)
        order = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]
        yield from _examples("Where the two models differ most", systems, sources, order)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Cells are HTML. Each takes its direction from its own text."""
    yield f"<h2>{title}</h2><table><tr>{''.join(f'<th>{_text(h)}</th>' for h in header)}</tr>"
    for row in rows:
        yield "<tr>" + "".join(f'<td dir="auto">{cell}</td>' for cell in row) + "</tr>"
    yield "</table>"


def _scores(systems: list[System], intervals: Mapping[str, Interval]) -> Iterator[str]:
    rows = []
    for name, (low, high) in intervals.items():
        ours, *theirs = (f"{s.evaluation.metrics.get(name, np.nan):.2f}" for s in systems)
        rows.append([_text(name), ours, f"{low:.2f} to {high:.2f}", *theirs])
    first, *others = (system.name for system in systems)
    return _table("Scores", ["Score", first, "95% interval", *others], rows)


def _by_length(systems: list[System], sources: list[str]) -> Iterator[str]:
    lengths = np.array([len(source) for source in sources])
    limits = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:]))
    groups = np.searchsorted(limits, lengths)
    columns = {
        f"{name}, {system.name}" if len(systems) > 1 else name: system.statistics[name]
        for name in systems[0].statistics
        for system in systems
        if name in system.statistics
    }
    rows = []
    for chosen in (groups == group for group in np.unique(groups)):
        span = f"{lengths[chosen].min():,} to {lengths[chosen].max():,}"
        scores = (f"{statistics.of(chosen):.1f}" for statistics in columns.values())
        rows.append([span, f"{chosen.sum():,}", *scores])
    return _table("By the length of the source", ["Characters", "Examples", *columns], rows)


def _examples(title: str, systems: list[System], sources: list[str], order: Array) -> Iterator[str]:
    numbered = list(systems[0].references.items())
    rows = []
    for place in order[:_SHOWN].tolist():
        index, references = numbered[place]
        pairs = [_marked(system.outputs[place], references) for system in systems]
        cells = [str(index + 1), _text(_cut(sources[place])), pairs[0][1]]
        for system, (output, _) in zip(systems, pairs, strict=True):
            cells += [output, f"{system.sentence_scores[place]:.0f}"]
        rows.append(cells)
    outputs = [name for system in systems for name in (f"Output of {system.name}", "chrF")]
    return _table(title, ["Example", "Source", "Reference", *outputs], rows)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _marked(output: str, references: Sequence[str]) -> tuple[str, str]:
    """The output and its closest reference, each with its differences marked."""
    ours = _TOKEN.findall(_cut(output))
    candidates = [_TOKEN.findall(_cut(reference)) for reference in references]
    matchers = [difflib.SequenceMatcher(str.isspace, ours, tokens) for tokens in candidates]
    matcher, theirs = max(zip(matchers, candidates, strict=True), key=lambda m: m[0].ratio())
    marked_output = marked_reference = ""
    for change, start, end, their_start, their_end in matcher.get_opcodes():
        extra = _text("".join(ours[start:end]))
        missing = _text("".join(theirs[their_start:their_end]))
        marked_output += extra if change == "equal" or not extra else f"<ins>{extra}</ins>"
        marked_reference += missing if change == "equal" or not missing else f"<del>{missing}</del>"
    return marked_output, marked_reference
