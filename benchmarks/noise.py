"""Plant noise in Multi30k, and measure what `clean_corpus` finds and what a model gains by it."""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

import seqtrain
from benchmarks.peers.workload import lines_of
from benchmarks.watch import SEQTRAIN, print_table, watch
from seqtrain.data.datasets import prepare_dataset

Pair = tuple[str, str]


def planted(pairs: list[Pair], foreign: list[str], share: float) -> list[tuple[str, Pair]]:
    """Each pair with its kind. `foreign` has the same sentences in a third language."""
    chance = random.Random(1)
    rows = []
    for (source, target), other in zip(pairs, foreign, strict=True):
        number = chance.randrange(10, 3000)
        kinds = {
            "source in another language": (other, target),
            "target in another language": (source, other),
            "misaligned": (source, chance.choice(pairs)[1]),
            "swapped": (target, source),
            "garbled": (source, target.encode().decode("cp1252", "replace")),
            "changed number": (f"{source} ({number})", f"{target} ({number + 7})"),
            "lost placeholder": (f"%s: {source}", target),
            "near-duplicate": (source.lower(), re.sub(r"\W+$", "", target) + "!"),
        }
        kind = chance.choice(list(kinds))
        if chance.random() > share * len(kinds) or kinds[kind] == (source, target):
            kind = "clean"
        if kind in ("clean", "near-duplicate"):
            rows.append(("clean", (source, target)))
        if kind != "clean":
            rows.append((kind, kinds[kind]))
    return rows


def write_corpus(rows: list[tuple[str, Pair]], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / "noisy.source", folder / "noisy.target"]
    for side, path in enumerate(paths):
        path.write_text("".join(f"{pair[side]}\n" for _, pair in rows), "utf-8")
    return paths


def rejected(kinds: list[str], files: list[Path], output: Path, *flags: object) -> dict[str, str]:
    """The percentage of each kind."""
    sides = ["--source", files[0], "--target", files[1]]
    watch([*SEQTRAIN, "tool", "clean_corpus", *sides, "--output", output, *flags])
    found = Counter(
        kinds[json.loads(row)["line"] - 1] for row in lines_of(output / "rejects.jsonl")
    )
    return {kind: f"{100 * found[kind] / n:.1f}" for kind, n in sorted(Counter(kinds).items())}


def bleu_after(files: list[Path], valid: Path, run: Path, updates: int) -> float:
    keys = {"train.max_updates": updates, "train.valid_every": None, "run.dir": str(run)}
    keys |= {"batch.tokens": 1024, "model.dropout": 0}
    for field, path in zip(("source", "target"), files, strict=True):
        keys[f"data.train.{field}"] = str(path)
        keys[f"data.valid.{field}"] = str(valid / f"valid.{field}")
    return seqtrain.train("translation", keys).metrics[-1]["bleu"]


def main(folder: Path, share: float, updates: int) -> None:
    german, french = (prepare_dataset("multi30k", pair) for pair in ("en-de", "en-fr"))
    pairs = list(zip(*(lines_of(german / f"train.{f}") for f in ("source", "target")), strict=True))
    rows = planted(pairs, lines_of(french / "train.target"), share)
    files = write_corpus(rows, folder)
    before = bleu_after(files, german, folder / "on-noise", updates)
    kinds = [kind for kind, _ in rows]
    alone = rejected(kinds, files, folder / "checked")
    scored = rejected(kinds, files, folder / "scored", "--score-with", folder / "on-noise")
    table = [[kind, alone[kind], scored[kind]] for kind in alone]
    print_table(["Pairs", "% dropped", "With `--score-with`"], table)
    cleaned = [folder / "scored" / f"clean.{field}" for field in ("source", "target")]
    after = bleu_after(cleaned, german, folder / "on-cleaned", updates)
    print(f"Validation BLEU: {before:.1f} on the noisy corpus, {after:.1f} on the cleaned one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the corpora and the runs")
    parser.add_argument("--updates", type=int, default=1200)
    parser.add_argument("--share", type=float, default=0.04, help="of the pairs, for each kind")
    options = parser.parse_args()
    main(options.folder, options.share, options.updates)
