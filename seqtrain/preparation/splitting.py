"""Split a corpus by seed, keeping examples with the same source together."""

from collections import Counter
from pathlib import Path

import numpy as np

from seqtrain.data.files import Files, Format, Reading
from seqtrain.data.reader import read_rows, reading_progress
from seqtrain.data.selection import draw_groups
from seqtrain.data.texts import BLANK, text_hash
from seqtrain.errors import UserError
from seqtrain.preparation.sinks import Sinks
from seqtrain.store.outputs import Outputs


def split(
    files: Files, format: Format, sizes: dict[str, float], seed: int, folder: Path
) -> Counter[str]:
    """A size is a number of examples, or a share if it is below 1. The rest is for training."""
    outputs = Outputs(files.paths)
    outputs.check_folder(folder)
    with reading_progress("reading", files) as progress:
        reading = Reading(progress)
        rows = read_rows(files, format, reading)
        hashes = np.fromiter((text_hash(row.texts[0]) for row in rows), "S8").view(np.uint64)
    reading.log_findings()
    wanted = {n: max(1, round(s * len(hashes) if s < 1 else s)) for n, s in sizes.items() if s}
    names = ["train", *wanted]
    places = np.zeros(len(hashes), np.uint8)
    for place, number in enumerate(wanted.values(), 1):
        drawn = draw_groups(hashes, (places == 0) & (hashes != BLANK), number, seed)
        if not drawn.any() or sum(wanted.values()) >= len(hashes):
            raise UserError(
                f"{files.paths[0]} has too few different sources ({len(hashes):,} examples) to "
                f"set {sum(wanted.values()):,} aside. Lower --valid and --test."
            )
        places[drawn] = place

    with (
        outputs.folder(folder) as partial,
        Sinks(partial) as written,
        reading_progress("writing", files) as progress,
    ):
        sinks = [written.examples(name, files) for name in names]
        for sink, row in zip(places, read_rows(files, format, Reading(progress)), strict=True):
            sinks[sink].add(row)
    return Counter(dict(zip(names, np.bincount(places).tolist(), strict=True)))
