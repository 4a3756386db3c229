# Speech recognition on AN4, or on your own recordings.
defaults:
  - override /data: an4
  - override /vocab: char
  - override /model: conformer
data:
  sources: [audio]
model:
  dim: 96
  heads: 4
  ffn_dim: 192
  encoder_layers: 4
  decoder_layers: 1
  dropout: 0.15
task:
  metrics: [cer, wer]
batch:
  tokens: 4096 # frames: 41 seconds
optim:
  lr: 4e-3
train:
  max_epochs: 50
  valid_every: 1000
  best_by: cer
