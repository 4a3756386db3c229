"""Filter a corpus, and keep every rejected line with its reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from seqtrain.data.files import Files, Format, Reading, Row, regular_file
from seqtrain.data.formats.delimited import DELIMITERS, sample_rows
from seqtrain.data.formats.detection import DELIMITED, format_of, may_be_table
from seqtrain.data.formats.source import Source
from seqtrain.data.reader import read_rows, reading_progress
from seqtrain.data.strings import normalize
from seqtrain.data.texts import text_hash
from seqtrain.errors import UserError
from seqtrain.preparation.sinks import Sinks
from seqtrain.store.outputs import Outputs

# Characters added to both sides of a ratio, so that "No." may become "Auf keinen Fall."
_SHORT = 10
_RATIO_ROWS = 50_000


@dataclass(frozen=True)
class Filters:
    """Lengths are in characters, which means the same in scripts without spaces."""

    min_length: int = 1
    max_length: int = 1000
    max_ratio: float = 3.0
    keep_copies: bool = False
    keep_duplicates: bool = False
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


def _loosely(text: str) -> bytes:
    return text_hash(" ".join(normalize(text).casefold().split()))


def _first_occurrences(files: Files, format: Format) -> np.ndarray:
    """Which rows are the first with their texts. A pass of its own needs only 8 bytes a row."""
    with reading_progress("finding duplicates", files) as progress:
        rows = read_rows(files, format, Reading(progress, on_bad_row=lambda row, problem: None))
        hashes = np.fromiter((text_hash("\0".join(row.texts)) for row in rows), "S8")
    first = np.zeros(len(hashes), bool)
    first[np.unique(hashes.view(np.uint64), return_index=True)[1]] = True
    return first


def _usual_ratio(files: Files, format: Format) -> float:
    rows = read_rows(files, format, Reading(on_bad_row=lambda row, problem: None))
    pairs = (row.texts for row in islice(rows, _RATIO_ROWS))
    ratios = [len(target) / len(source) for source, target in pairs if source and target]
    return float(np.median(ratios)) if ratios else 1.0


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


def clean(files: Files, format: Format, filters: Filters, folder: Path) -> Counter[str]:
    """Write `clean.*` and `rejects.jsonl`, and return how many rows met each fate."""
    outputs = Outputs(files.paths)
    outputs.check_folder(folder)
    excluded = {_loosely(t) for path in filters.exclude for t in _texts_of(path, files, format)}
    ratio = _usual_ratio(files, format)
    fates: Counter[str] = Counter(kept=0)
    with outputs.folder(folder) as partial, Sinks(partial) as sinks:
        kept = sinks.examples("clean", files)
        rejects = sinks.open("rejects.jsonl")
        first = None if filters.keep_duplicates else _first_occurrences(files, format)

        def reject(row: Row, reason: str, **content: str) -> None:
            fates[reason] += 1
            rejects.record({"file": str(row.path), "line": row.line, "reason": reason, **content})

        def malformed(row: Row, problem: str) -> None:
            reject(row, "malformed", problem=problem, text=row.texts[0])

        with reading_progress("cleaning", files) as progress:
            reading = Reading(progress, malformed)
            for number, row in enumerate(read_rows(files, format, reading)):
                reason = filters.fault(row.texts[0], row.texts[1], ratio)
                if not reason and excluded and not excluded.isdisjoint(map(_loosely, row.texts)):
                    reason = "excluded"
                if not reason and first is not None and not first[number]:
                    reason = "duplicate"
                if reason:
                    reject(row, reason, **dict(zip(files.fields, row.texts, strict=True)))
                else:
                    fates["kept"] += 1
                    kept.add(row)
    reading.log_findings()
    return fates
