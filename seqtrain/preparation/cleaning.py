"""Filter a corpus, and keep every rejected line with its reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from seqtrain.data.alignment import find_slip
from seqtrain.data.files import Files, Format, Reading, Row, regular_file
from seqtrain.data.formats.delimited import DELIMITERS, sample_rows
from seqtrain.data.formats.detection import DELIMITED, format_of, may_be_table
from seqtrain.data.formats.source import Source
from seqtrain.data.reader import read_rows, reading_progress
from seqtrain.data.texts import languages_of, loose_hash, text_hash
from seqtrain.errors import UserError
from seqtrain.inference.runner import Runner
from seqtrain.preparation.noise import Noise, Pair
from seqtrain.preparation.plausibility import Plausibility
from seqtrain.preparation.sinks import Sinks
from seqtrain.progress import Progress, log
from seqtrain.store.outputs import Outputs

# Characters added to both sides of a ratio, so that "No." may become "Auf keinen Fall."
_SHORT = 10
_SURVEYED = 50_000  # rows
_SAMPLE = 2000  # of those
_CHUNK = 2000  # rows that a model scores at a time

_SUMMARY = np.dtype(
    [("reason", "u1"), ("duplicate", "S8"), ("near-duplicate", "S8"), ("lengths", "u4", 2)]
)

_Judged = tuple[Row, str | None]


@dataclass(frozen=True)
class Filters:
    """Lengths are in characters, which means the same in scripts without spaces."""

    min_length: int = 1
    max_length: int = 1000
    max_ratio: float = 3.0
    keep_copies: bool = False
    keep_duplicates: bool = False
    keep: Sequence[str] = ()  # reasons of `Noise`, and near-duplicates
    exclude: Sequence[Path] = ()

    def fault(self, source: str, target: str, usual_ratio: float = 1.0) -> str | None:
        """`usual_ratio` is the corpus's own, of a target's length to its source's."""
        shorter, longer = sorted((len(source), len(target)))
        if not source.strip() or not target.strip():
            return "blank"
        if shorter < self.min_length:
            return "too short"
        if longer > self.max_length:
            return "too long"
        stretch = max(usual_ratio, 1), max(1 / usual_ratio, 1)  # the terser side, to match
        low, high = sorted((len(source) * stretch[0] + _SHORT, len(target) * stretch[1] + _SHORT))
        if high / low > self.max_ratio:
            return "length ratio"
        if source == target and not self.keep_copies:
            return "copy"
        return None


def _pairs(files: Files, format: Format, progress: Progress | None = None) -> Iterator[Pair]:
    rows = read_rows(files, format, Reading(progress, on_bad_row=lambda row, problem: None))
    return ((row.texts[0], row.texts[1]) for row in rows)


class _Judge:
    """Finds what speaks against a pair by itself. The start of the corpus shows what is usual."""

    def __init__(self, files: Files, format: Format, filters: Filters) -> None:
        self._filters = filters
        paths = filters.exclude
        self._excluded = {loose_hash(t) for path in paths for t in _texts_of(path, files, format)}
        pairs = [pair for pair in islice(_pairs(files, format), _SURVEYED) if all(pair)]
        ratios = [len(target) / len(source) for source, target in pairs]
        self._ratio = float(np.median(ratios)) if ratios else 1.0
        fitting = [pair for pair in pairs if not filters.fault(*pair, self._ratio)]
        self._sample = fitting[:: 1 + len(fitting) // _SAMPLE]
        self.noise = Noise(self._sample, filters.keep)

    def good_sample(self) -> list[Pair]:
        return [pair for pair in self._sample if not self.fault(pair)]

    def fault(self, pair: Pair) -> str | None:
        if reason := self._filters.fault(*pair, self._ratio):
            return reason
        if self._excluded and not self._excluded.isdisjoint(map(loose_hash, pair)):
            return "excluded"
        return self.noise.fault(*pair)


def _reasons(files: Files, format: Format, filters: Filters, judge: _Judge) -> Iterator[str | None]:
    """That of each row. Repeats need a pass of their own, which keeps 25 bytes a row."""
    reasons: list[str | None] = [None, "duplicate", "near-duplicate"]

    def summary(pair: Pair) -> tuple[int, bytes, bytes, list[int]]:
        if (reason := judge.fault(pair)) not in reasons:
            reasons.append(reason)
        outline = judge.noise.outline(*pair)
        lengths = [len(text) for text in pair]
        return reasons.index(reason), text_hash("\0".join(pair)), text_hash(outline), lengths

    with reading_progress("checking", files) as progress:
        summaries = map(summary, _pairs(files, format, progress))
        rows = np.fromiter(summaries, _SUMMARY)
    may_slip = files.aligned and "slips" not in format.allow
    if may_slip and (row := find_slip(*rows["lengths"].T)) is not None:
        log.warning(
            "the two sides slip out of line near pair %s, which no filter mends. Add or remove the "
            "line that one side lacks, and clean the files again.", f"{row + 1:,}",
        )  # fmt: skip
    for name in [] if filters.keep_duplicates else ["duplicate", "near-duplicate"]:
        if name not in filters.keep:
            good = np.flatnonzero(rows["reason"] == 0)
            firsts = np.unique(rows[name][good].view(np.uint64), return_index=True)[1]
            rows["reason"][np.delete(good, firsts)] = reasons.index(name)
    return (reasons[number] for number in rows["reason"])


def _with_model(judged: Iterator[_Judged], plausibility: Plausibility) -> Iterator[_Judged]:
    while chunk := list(islice(judged, _CHUNK)):
        pairs = [(row.texts[0], row.texts[1]) for row, reason in chunk if not reason]
        verdicts = iter(plausibility.are_implausible(pairs))
        for row, reason in chunk:
            yield row, reason or ("implausible" if next(verdicts) else None)


def _texts_of(path: Path, files: Files, format: Format) -> Iterator[str]:
    """All texts of a test file: its lines, or the fields of its rows."""
    source = Source(regular_file(path, "--exclude"), files.fields, format, Reading())
    found = format_of(source)
    if found.side:
        yield from (text for field in files.fields for _, text in found.side(source, field))
        return
    if found.may_be_text:
        yield from source.lines()
    if not may_be_table(source, files.tables):
        return
    try:
        yield from (
            t for row in read_rows(Files(files.fields, tables=(path,)), format) for t in row.texts
        )
    except UserError as error:
        if not found.may_be_text:
            raise
        if found is not DELIMITED:
            raise UserError(f"--exclude: {error}") from None
        lines = list(source.lines())  # its columns are unclear, so every cell counts
        for delimiter in ("|||", *DELIMITERS):
            yield from (cell for row in sample_rows(lines, delimiter) for cell in row)


def clean(
    files: Files, format: Format, filters: Filters, folder: Path, scorer: Runner | None = None
) -> Counter[str]:
    """Write `clean.*` and `rejects.jsonl`, and return how many rows met each fate."""
    outputs = Outputs(files.paths)
    outputs.check_folder(folder)
    judge = _Judge(files, format, filters)
    plausibility = Plausibility(scorer, judge.good_sample()) if scorer else None
    fates: Counter[str] = Counter(kept=0)
    with outputs.folder(folder) as partial, Sinks(partial) as sinks:
        kept = sinks.examples("clean", files)
        rejects = sinks.open("rejects.jsonl")
        reasons = _reasons(files, format, filters, judge)

        def reject(row: Row, reason: str, **content: str) -> None:
            fates[reason] += 1
            rejects.record({"file": str(row.path), "line": row.line, "reason": reason, **content})

        def malformed(row: Row, problem: str) -> None:
            reject(row, "malformed", problem=problem, text=row.texts[0])

        with reading_progress("cleaning", files) as progress:
            reading = Reading(progress, malformed)
            judged = zip(read_rows(files, format, reading), reasons, strict=True)
            for row, reason in _with_model(judged, plausibility) if plausibility else judged:
                if reason:
                    reject(row, reason, **dict(zip(files.fields, row.texts, strict=True)))
                else:
                    fates["kept"] += 1
                    kept.add(row)
    reading.log_findings()
    languages = languages_of(files, format, list(reading.languages))
    if not fates["kept"]:
        log.warning("no pair is left. %s has the reasons", folder / "rejects.jsonl")
    elif len(languages) == 1 and all(languages[0]):
        log.info("to train, add data.source_language=%s data.target_language=%s", *languages[0])
    return fates
