"""Install the peers, and run them beside seqtrain. Keep the machine idle meanwhile."""

import argparse

from benchmarks.peers import decoding, quality, serving, throughput

PARTS = ["throughput", "quality", "decoding", "serving"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
parser.add_argument("--marian", action="store_true", help="a download of 600 MB")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--minutes", type=float, default=15, help="that Eole trains for")
options = parser.parse_args()

if "throughput" in options.only:
    names = ["seqtrain", "eole", "transformers", *["marian"] * options.marian]
    throughput.compare(names, options.rounds)
if "quality" in options.only:
    quality.compare(options.minutes)
if "decoding" in options.only:
    decoding.compare(options.rounds)
if "serving" in options.only:
    serving.compare(options.rounds)
