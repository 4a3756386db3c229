# Transformer base for your own millions of pairs, on GPUs. Not yet measured.
defaults:
  - translation
  - override /model: transformer_base
vocab:
  size: 32000
model:
  dropout: 0.1
batch:
  tokens: 25000
optim:
  lr: 2e-3
train:
  max_updates: 60000
  valid_every: 2000
decode:
  beam_size: 4
