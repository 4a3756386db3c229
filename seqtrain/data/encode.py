"""Turn one field of a set of texts into token ids, once, on all cores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from seqtrain.data.cache import cached
from seqtrain.data.ragged import Array, Ragged, RaggedWriter, map_array
from seqtrain.data.texts import Texts
from seqtrain.progress import Progress
from seqtrain.storage import read_json, write_json
from seqtrain.vocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 19
_BLOCKS_WORTH_A_POOL = 24
_UNKNOWNS_KEPT = 10_000


@dataclass(frozen=True)
class Encoded:
    ids: Ragged
    unknown: Array  # [examples]: tokens that the vocabulary lacks, as UNK or as bytes
    commonest_unknown: list[tuple[str, int]]


def encode(texts: Texts, field: str, tokenizer: Tokenizer) -> Encoded:
    key = [texts.folder.name, field, tokenizer.digest]
    folder = cached("ids", key, lambda folder: _write(texts, field, tokenizer, folder))
    return Encoded(
        Ragged(folder / "ids", _id_type(tokenizer), len(texts)),
        map_array(folder / "unknown", np.uint16, len(texts)),
        read_json(folder / "summary.json")["commonest_unknown"],
    )


def _id_type(tokenizer: Tokenizer) -> type:
    return np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32


def _encode_block(
    texts: Texts, field: str, tokenizer: Tokenizer, rows: range
) -> tuple[Array, Array, Array, Counter[str]]:
    lines = list(texts.read(field, rows))
    encoded = [tokenizer.encode(line) for line in lines]
    lengths = np.array([len(ids) for ids in encoded])
    ids: Array = np.fromiter(chain.from_iterable(encoded), _id_type(tokenizer))
    owners = np.repeat(np.arange(len(lines)), lengths)[np.isin(ids, tokenizer.fallback_ids)]
    unknown = np.bincount(owners, minlength=len(lines))
    seen = Counter(unit for n in np.flatnonzero(unknown) for unit in tokenizer.unknown(lines[n]))
    return ids, lengths, unknown.clip(max=65535).astype(np.uint16), seen


def _encode_blocks(
    texts: Texts, field: str, tokenizer: Tokenizer
) -> Iterator[tuple[Array, Array, Array, Counter[str]]]:
    offsets = texts.column(field).offsets
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES))
    bounds = np.unique([0, *starts, len(texts)]).tolist()
    jobs = [(texts, field, tokenizer, range(*bound)) for bound in pairwise(bounds)]
    if len(jobs) < _BLOCKS_WORTH_A_POOL:
        yield from (_encode_block(*job) for job in jobs)
        return
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", idle_worker_timeout=3):
        yield from Parallel(-1, return_as="generator")(delayed(_encode_block)(*job) for job in jobs)


def _write(texts: Texts, field: str, tokenizer: Tokenizer, folder: Path) -> None:
    commonest: Counter[str] = Counter()
    with (
        Progress(f"encoding the {field} texts", len(texts), "lines") as progress,
        RaggedWriter(folder / "ids") as writer,
        (folder / "unknown").open("wb") as unknown_counts,
    ):
        for ids, lengths, unknown, seen in _encode_blocks(texts, field, tokenizer):
            writer.extend(ids.tobytes(), lengths)
            unknown_counts.write(unknown.tobytes())
            commonest.update(seen)
            if len(commonest) > 10 * _UNKNOWNS_KEPT:
                commonest = Counter(dict(commonest.most_common(_UNKNOWNS_KEPT)))
            progress.advance(len(lengths))
    write_json(folder / "summary.json", {"commonest_unknown": commonest.most_common(10)})
