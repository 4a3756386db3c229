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
  lr: 5e-3
batch:
  tokens: 3072
train:
  max_epochs: 12
  valid_every: 2000
