"""A Multi30k teacher and smaller models in CTranslate2 with int8, in interleaved runs."""

import argparse
import tempfile
import time
from pathlib import Path

import ctranslate2
import sacrebleu
from sentencepiece import SentencePieceProcessor

from benchmarks.peers.workload import lines_of
from benchmarks.watch import SEQTRAIN, print_table, spread, watch
from seqtrain.data.datasets import prepare_dataset


class Exported:
    def __init__(self, run: Path, folder: Path) -> None:
        watch([*SEQTRAIN, "export", run, "--format=ctranslate2", "--int8", "--output", folder])
        self.source = SentencePieceProcessor(str(folder / "source.spm"))
        self.target = SentencePieceProcessor(str(folder / "target.spm"))
        self.translator = ctranslate2.Translator(str(folder), intra_threads=2)

    def translate(self, lines: list[str], beam_size: int) -> list[str]:
        pieces = self.source.encode(lines, out_type=str)
        results = self.translator.translate_batch(pieces, beam_size=beam_size, max_batch_size=64)
        return [self.target.decode(result.hypotheses[0]) for result in results]


def compare(runs: list[Path], split: str, rounds: int) -> None:
    data = prepare_dataset("multi30k_tokenized", "en-de")
    sources, references = (lines_of(data / f"{split}.{side}") for side in ("source", "target"))
    beams = [(runs[0], 5), *((run, 1) for run in runs)]
    speeds, outputs = {decoder: [] for decoder in beams}, {}
    with tempfile.TemporaryDirectory() as folder:
        models = {run: Exported(run, Path(folder, str(number))) for number, run in enumerate(runs)}
        for run, beam_size in beams * rounds:
            started = time.monotonic()
            outputs[run, beam_size] = models[run].translate(sources, beam_size)
            speeds[run, beam_size].append(len(sources) / (time.monotonic() - started))
    rows = []
    for decoder in beams:
        bleu = sacrebleu.corpus_bleu(outputs[decoder], [references], tokenize="none", force=True)
        rows.append([*decoder, spread(speeds[decoder]), f"{bleu.score:.2f}"])
    print_table(["Run", "Beam", "Sentences/s", "BLEU"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", type=Path, help="a run of +recipe=multi30k_en_de")
    parser.add_argument("students", type=Path, nargs="+")
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compare([options.teacher, *options.students], options.split, options.rounds)
