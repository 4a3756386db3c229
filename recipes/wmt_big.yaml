# Transformer big for your own tens of millions of pairs, on GPUs. Not yet measured.
defaults:
  - wmt_base
  - override /model: transformer_big
batch:
  tokens: 100000
optim:
  lr: 1.5e-3
