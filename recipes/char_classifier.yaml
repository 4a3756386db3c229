# Your own character sequences, up to 5,000 long, each with a label as its target.
defaults:
  - override /vocab: char
  - override /model: lstm
  - override /decode: greedy
vocab:
  target_kind: word
data:
  max_length:
    source: 5000
model:
  dim: 128
  dropout: 0.1
task:
  metrics: [sequence_error]
train:
  best_by: sequence_error
