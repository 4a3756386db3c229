"""The same model shape and the same pieces of a corpus for every trainer."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.peers.environments import HOME
from seqtrain.data.datasets import prepare_dataset
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.vocabulary import Vocabulary


def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").split("\n")[:-1]


@dataclass
class Workload:
    dataset: str
    pieces: int
    dim: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    heads: int = 4
    dropout: float = 0.1
    language: str = "en-de"
    bleu_tokenizer: str = "13a"

    def text(self, name: str) -> Path:
        return prepare_dataset(self.dataset, self.language) / name

    @cached_property
    def folder(self) -> Path:
        """Holds the vocabulary in each trainer's format, and the texts cut into pieces."""
        folder = HOME / f"{self.dataset}-{self.pieces}"
        if (folder / "counts").exists():
            return folder
        both = lines_of(self.text("train.source")) + lines_of(self.text("train.target"))
        tokenizer = Subwords.train(both, "bpe", self.pieces, [])
        Vocabulary({"source": tokenizer, "target": tokenizer}).save(folder)
        counts = Counter(dict.fromkeys(tokenizer.pieces[3:], 1))
        for name in ("train.source", "train.target", "valid.source", "valid.target"):
            encoded = map(tokenizer.encode, lines_of(self.text(name)))
            rows = [[tokenizer.pieces[id] for id in ids] for ids in encoded]
            (folder / name).write_text("".join(" ".join(row) + "\n" for row in rows))
            counts.update(piece for row in rows for piece in row if name.startswith("train"))
        (folder / "pieces.txt").write_text("\n".join(["</s>", "<unk>", *counts]) + "\n")
        (folder / "counts").write_text("".join(f"{p}\t{n}\n" for p, n in counts.most_common()))
        return folder

    @property
    def source_share(self) -> float:
        """Source tokens for each target token."""
        source, target = (
            sum(len(line.split(" ")) + 1 for line in lines_of(self.folder / f"train.{side}"))
            for side in ("source", "target")
        )
        return source / target


THROUGHPUT = Workload("multi30k", 8000, 256, 1024, 3, 3)
QUALITY = {
    "Multi30k": Workload("multi30k_tokenized", 5000, 128, 384, 4, 2, bleu_tokenizer="none"),
    "Sorbian": Workload("sorbian", 7800, 128, 384, 4, 2, language="hsb-de"),
}
