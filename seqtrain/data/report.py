"""Account for every line of the data, in figures and in words."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seqtrain.data.alignment import find_slip, lopsided
from seqtrain.data.corpus import Part
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.fields.text import describe_unknown
from seqtrain.data.ragged import Array
from seqtrain.data.selection import Selection
from seqtrain.progress import count

Report = dict[str, Any]
_HIGH_UNKNOWN_RATE = 0.05
_NOTES_SHOWN = 12
_FATES = ("dropped", "truncated", "flawed")
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def build_report(
    train: Sequence[Part], evaluation: Sequence[Part], cap: Callable[[int], int]
) -> Report:
    """Return the figures of each part by its name. `cap` gives the longest output for a source."""
    report = {part.name: _account(part) for part in [*train, *evaluation]}
    for part in train:
        report[part.name]["warnings"] = [
            *part.texts.warnings,
            *(
                warning
                for name, column in part.columns.items()
                for warning in column.warnings(part.rows, name in part.fields.labels)
            ),
        ]
    for part in evaluation:
        report[part.name]["beyond_cap"] = _lines(part, _beyond_cap(part, cap))
    for kind, hashed in (("examples", _hashes), ("sources", _source_hashes)):
        seen = np.concatenate([hashes for part in train for hashes in hashed(part)])
        seen.sort()
        for part in evaluation:
            found = [seen[seen.searchsorted(h).clip(max=len(seen) - 1)] == h for h in hashed(part)]
            report[part.name][f"{kind}_also_in_training"] = _lines(
                part, part.rows[np.any(found, 0)]
            )
    return report


def _hashes(part: Part, fields: Iterable[str] | None = None) -> list[Array]:
    """One hash for each row, of these fields together."""
    combined = np.zeros(len(part.rows), np.uint64)
    for field in fields or part.columns:
        combined *= np.uint64(0x9E3779B97F4A7C15)
        combined += part.texts.hashes(field)[part.rows]
    return [combined]


def _source_hashes(part: Part) -> list[Array]:
    """Where no text is written from them, each input stands for itself."""
    if any(label.is_text for label in part.fields.labels.values()):
        return _hashes(part, part.fields.inputs)
    return [part.texts.hashes(name)[part.rows] for name in part.fields.inputs]


def _lines(part: Part, rows: Array) -> Report:
    files = part.texts.files
    has_several_files = len(files.tables or files.aligned[0]) > 1
    return {
        "count": len(rows),
        "lines": [part.texts.line(row) for row in rows[:5]],
        "files": [part.texts.path(row).name for row in rows[:5]] if has_several_files else [],
        "first": part.texts.origin(rows[0]) if len(rows) else None,
    }


def _comparable_sides(fields: FieldSet) -> list[str]:
    """The first input and label, if both are plain texts."""
    sides = [*list(fields.inputs)[:1], *list(fields.labels)[:1]]
    is_plain = all(fields.types[name].is_plain_text for name in sides)
    return sides if len(sides) == 2 and is_plain else []


def slip_of(selection: Selection) -> str | None:
    """Where line-aligned files slip out of line, if they do."""
    texts = selection.texts
    sides = _comparable_sides(selection.fields)
    if not (texts.files.aligned and sides and selection.chosen.mean() > 0.5):
        return None
    row = find_slip(*(texts.column(field).lengths() for field in sides))
    return None if row is None else texts.origin(row)


def _beyond_cap(part: Part, cap: Callable[[int], int]) -> Array:
    """The rows whose reference is longer than any output can be."""
    if "target" not in part.columns or not part.fields.inputs:
        return part.rows[:0]
    sources = sum(part.columns[name].lengths()[part.rows] for name in part.fields.inputs)
    caps = np.array([cap(length) for length in np.asarray(sources).tolist()])
    return part.rows[part.columns["target"].lengths()[part.rows] > caps]


def _account(part: Part) -> Report:
    texts = part.texts
    (hashes,) = _hashes(part)
    hashes.sort()
    odd = part.rows[:0]
    if sides := _comparable_sides(part.fields):
        odd = part.rows[lopsided(*(part.columns[field].lengths()[part.rows] for field in sides))]
    return {
        "lopsided": _lines(part, odd),
        "files": [str(path) for path in texts.files.paths],
        "read": len(texts),
        "used": len(part.rows),
        "in_other_split": int(len(texts) - part.selection.chosen.sum()),
        **{
            fate: {
                why: _lines(part, rows) for why, rows in getattr(part, fate).items() if len(rows)
            }
            for fate in _FATES
        },
        "duplicates": int((hashes[1:] == hashes[:-1]).sum()),
        "reading": texts.counts,
        "first_skipped": texts.first_skipped,
        "notes": texts.notes,
        "warnings": texts.warnings,
        "slips_near": slip_of(part.selection),
        "fields": {field: _field(part, field) for field in part.columns},
    }


def _field(part: Part, field: str) -> Report:
    encoded = part.columns[field]
    tokens = int(encoded.lengths()[part.rows].sum())
    too_long = [rows for why, rows in part.dropped.items() if "too long" in why]
    lengths = encoded.lengths()[np.concatenate([part.rows, *too_long])]
    unknown, commonest = encoded.unknowns(part.rows)
    percentiles = np.percentile(lengths, list(_PERCENTILES.values()), method="nearest")
    figures = {
        "unit": part.fields.types[field].unit,
        "tokens": tokens,
        "lengths": dict(zip(_PERCENTILES, map(int, percentiles), strict=True)),
        "max_length": part.policy.max_length[field],
        "unknown_tokens": unknown,
        "unknown_rate": unknown / max(1, tokens),
        "commonest_unknown": commonest,
    }
    return figures | {"summary": "; ".join(part.fields.types[field].describe(figures))}


def describe_report(report: Report) -> Iterator[str]:
    for name, part in report.items():
        amounts = [f"{count(part['read'], 'line')} read", f"{part['used']:,} used"]
        if part["in_other_split"]:
            amounts.append(f"{part['in_other_split']:,} in the other split")
        yield f"{name}: {', '.join(amounts)}, {count(part['duplicates'], 'duplicate')}"
        yield from (f"  {note}" for note in part["notes"][:_NOTES_SHOWN])
        if len(part["notes"]) > _NOTES_SHOWN:
            yield "  and so on for the other files, in data_report.json"
        for what, number in part["reading"].items():
            first = part["first_skipped"].get(what)
            yield f"  {what}: {number:,}" + (f" (first: {first})" if first else "")
        for fate in _FATES:
            for why, rows in part[fate].items():
                yield f"  {fate}, {why}: {_some_lines(rows)}"
        if part["lopsided"]["count"]:
            yield f"  kept, though lopsided in length: {_some_lines(part['lopsided'])}"
        for field, figures in part["fields"].items():
            yield f"  {field}: {figures['summary']}"
        for kind in ("examples", "sources"):
            if (rows := part.get(f"{kind}_also_in_training")) and rows["count"]:
                yield f"  {kind} also in training: {_some_lines(rows)}"


def _some_lines(rows: Mapping[str, Any]) -> str:
    more = ", ..." if rows["count"] > len(rows["lines"]) else ""
    if rows["files"]:
        places = (
            f"{file} line {line}" for file, line in zip(rows["files"], rows["lines"], strict=True)
        )
        return f"{rows['count']:,} ({', '.join(places)}{more})"
    return f"{rows['count']:,} (line {', '.join(map(str, rows['lines']))}{more})"


def warnings(report: Report) -> Iterator[str]:
    of_files = dict.fromkeys(warning for part in report.values() for warning in part["warnings"])
    yield from list(of_files)[:_NOTES_SHOWN]
    for name, part in report.items():
        if part["slips_near"]:
            yield f"{name}: the two sides seem to slip out of line near {part['slips_near']}."
        if part["lopsided"]["count"] > 0.005 * part["used"] and name.startswith("train"):
            yield (
                f"{name}: {count(part['lopsided']['count'], 'pair')} with lopsided lengths (first: "
                f"{part['lopsided']['first']}). `seqtrain tool clean_corpus` sets such pairs aside."
            )
        for field, figures in part["fields"].items():
            if figures["unknown_rate"] > _HIGH_UNKNOWN_RATE:
                yield f"{name}: the {field} tokens are {describe_unknown(figures)}."
        for why, rows in (part["dropped"] | part["flawed"]).items():
            if "too short" in why:
                yield f"{name}: {why}: {_some_lines(rows)}, first at {rows['first']}."
        long = sum(rows["count"] for why, rows in part["dropped"].items() if "too long" in why)
        if long > 0.05 * part["read"]:
            fields = (why.removesuffix(" too long") for why in part["dropped"] if "too long" in why)
            keys = " and ".join(f"data.max_length.{field}" for field in fields)
            yield (
                f"{name}: {long / part['read']:.0%} of the examples are dropped as too long. "
                f"Raise {keys}."
            )
        if (beyond := part.get("beyond_cap")) and beyond["count"]:
            yield (
                f"{name}: {beyond['count']:,} of {count(part['used'], 'reference')} are longer "
                f"than any output can be (first: {beyond['first']}). Raise decode.extra_length or "
                "decode.max_length."
            )
        if (overlap := part.get("examples_also_in_training")) and overlap["count"]:
            yield (
                f"{name}: {overlap['count']:,} of {count(part['used'], 'example')} also occur in "
                f"training (first: {overlap['first']}), which flatters its scores."
            )
