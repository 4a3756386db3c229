"""Filter a corpus, and keep every rejected line with its reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seqtrain.data.files import Files, Format, Reading, Row
from seqtrain.data.lines import read_lines
from seqtrain.data.reader import read_rows, reading_progress
from seqtrain.data.strings import normalize
from seqtrain.data.texts import text_hash
from seqtrain.preparation.outputs import Outputs

# Characters added to both sides of a ratio, so that "No." may become "Auf keinen Fall."
_SHORT = 10


@dataclass(frozen=True)
class Filters:
    """Lengths are in characters, which means the same in scripts without spaces."""

    min_length: int = 1
    max_length: int = 1000
    max_ratio: float = 3.0
    keep_copies: bool = False
    keep_duplicates: bool = False
    exclude: Sequence[Path] = ()

    def fault(self, source: str, target: str) -> str | None:
        shorter, longer = sorted((len(source), len(target)))
        if not source.strip() or not target.strip():
            return "blank"
        if shorter < self.min_length:
            return "too short"
        if longer > self.max_length:
            return "too long"
        if (longer + _SHORT) / (shorter + _SHORT) > self.max_ratio:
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


def clean(files: Files, format: Format, filters: Filters, folder: Path) -> Counter[str]:
    """Write `clean.*` and `rejects.jsonl`, and return how many rows met each fate."""
    excluded = {
        _loosely(line) for path in filters.exclude for line in read_lines(path, format.encoding)
    }
    fates: Counter[str] = Counter(kept=0)
    with Outputs(folder, [*files.paths, *filters.exclude]) as outputs:
        kept, rejects = outputs.examples("clean", files), outputs.open("rejects.jsonl")
        first = None if filters.keep_duplicates else _first_occurrences(files, format)

        def reject(row: Row, reason: str, **content: str) -> None:
            fates[reason] += 1
            rejects.record({"file": str(row.path), "line": row.line, "reason": reason, **content})

        def malformed(row: Row, problem: str) -> None:
            reject(row, "malformed", problem=problem, text=row.texts[0])

        with reading_progress("cleaning", files) as progress:
            for number, row in enumerate(read_rows(files, format, Reading(progress, malformed))):
                reason = filters.fault(*row.texts)
                if not reason and excluded and not excluded.isdisjoint(map(_loosely, row.texts)):
                    reason = "excluded"
                if not reason and first is not None and not first[number]:
                    reason = "duplicate"
                if reason:
                    reject(row, reason, **dict(zip(files.fields, row.texts, strict=True)))
                else:
                    fates["kept"] += 1
                    kept.add(row)
    return fates
