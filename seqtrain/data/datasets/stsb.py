"""The STS Benchmark: pairs of sentences, scored for similarity."""

from pathlib import Path

from seqtrain.data.datasets.origins import fetch_public
from seqtrain.data.datasets.rows import write_rows
from seqtrain.data.files import Files, Format
from seqtrain.data.reader import read_rows

TERMS = "the STS Benchmark, as copied by Philip May; each source of sentences has its own terms"


def convert(_: str, folder: Path) -> None:
    """Training gets single sentences, and none that evaluation has in any spelling."""

    def read(name: str) -> list[list[str]]:
        files = Files(
            ("sentence1", "sentence2", "score"),
            tables=(fetch_public(f"stsb/data/stsb-en-{name}.csv"),),
        )
        return [list(row.texts) for row in read_rows(files, Format(delimiter=",", header=False))]

    def by_letters(rows: list[list[str]]) -> dict[str, str]:
        return {"".join(filter(str.isalnum, s.casefold())): s for row in rows for s in row[:2]}

    valid, test = read("dev"), read("test")
    seen = by_letters(valid + test)
    sentences = [[s] for letters, s in by_letters(read("train")).items() if letters not in seen]
    write_rows(folder, {"train": sentences}, ["source"])
    write_rows(folder, {"valid": valid, "test": test}, ("sentence1", "sentence2", "score"))
