# From a lemma and its features to the inflected form, in a language of SIGMORPHON 2022 or your own.
defaults:
  - override /data: sigmorphon2022
  - override /vocab: char
augment:
  stems: 0.25
  shuffle: 1.0
vocab:
  decompose: true # Hangul syllables and accents come apart
model:
  dim: 96
  heads: 4
  ffn_dim: 256
  encoder_layers: 3
  decoder_layers: 2
  dropout: 0.2
task:
  metrics: [sequence_error]
batch:
  tokens: 1024
optim:
  lr: 6e-3
  weight_decay: 0.2
train:
  max_epochs: 20
  valid_every: 2000
  best_by: sequence_error
decode:
  copy_unknown: true
