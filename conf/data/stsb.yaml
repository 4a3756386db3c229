# Sentences of the STS Benchmark, and its scored pairs for evaluation.
defaults: [files, _self_]
dataset: stsb
