# Sentences of the STS Benchmark, and its scored pairs for evaluation.
dataset: stsb
language: null
