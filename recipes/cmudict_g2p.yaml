# English pronunciation on the usual split of CMUdict 0.7b.
defaults:
  - quickstart
  - override /data: cmudict
model:
  dim: 128
  heads: 4
  ffn_dim: 384
  encoder_layers: 4
  decoder_layers: 2
  dropout: 0.05
optim:
  lr: 6e-3
schedule:
  decay_share: 1.0
batch:
  tokens: 3072
train:
  max_epochs: 16
  valid_every: 2000
