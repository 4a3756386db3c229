# The base model of Vaswani et al. (2017) and its training, for your own files. Not yet measured.
defaults:
  - translation
  - override /model: transformer_base
  - override /optim: adamw
  - override /schedule: inverse_sqrt
vocab:
  size: 37000
model:
  positions: sinusoidal
  norm_position: post
  ffn_bias: true
  init: xavier
  dropout: 0.1
batch:
  tokens: 25000
optim:
  lr: 6.99e-4 # (512 * 4000) ** -0.5, the peak of their formula
  eps: 1e-9
  weight_decay: 0.0
  clip_norm: null
train:
  max_updates: 100000
  valid_every: 1500
  keep_checkpoints: 5 # to average
decode:
  beam_size: 4
  length_penalty: 0.6 # of the length n itself, where the paper has (5 + n) / 6
