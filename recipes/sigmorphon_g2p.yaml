# Pronunciation in one of the 15 languages of SIGMORPHON 2020: data.language=hun.
defaults:
  - quickstart
  - override /data: sigmorphon2020
vocab:
  decompose: true # Hangul syllables and accents come apart
model:
  dim: 96
  heads: 4
  ffn_dim: 256
  encoder_layers: 3
  decoder_layers: 2
  dropout: 0.2
batch:
  tokens: 1024
optim:
  lr: 6e-3
  weight_decay: 0.2
train:
  max_epochs: 60
  valid_every: 1000
