"""Compare a model's confidence with the chrF of its outputs, on pairs that it was not fitted to."""

import argparse
from pathlib import Path

import numpy as np
from sacrebleu.metrics import CHRF

import seqtrain
from seqtrain.tasks.metrics import spearman


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "target"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    sources = options.source.read_text().splitlines()
    targets = options.target.read_text().splitlines()
    outputs = [best for best, *_ in seqtrain.load(options.run).n_best(sources, 1)]
    pairs = zip(outputs, targets, strict=True)
    chrf = np.array([CHRF().sentence_score(o.text, [target]).score for o, target in pairs])
    expected = np.array([output.confidence for output in outputs])
    print(f"100 x Spearman, raw score: {spearman([o.score for o in outputs], chrf.tolist()):.1f}")
    print(f"100 x Spearman, confidence: {spearman(expected.tolist(), chrf.tolist()):.1f}")
    for quarter in np.array_split(np.argsort(expected), 4):
        print(f"expected {expected[quarter].mean():.1f}, found {chrf[quarter].mean():.1f}")


if __name__ == "__main__":
    main()
