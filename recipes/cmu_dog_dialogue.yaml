# Replies grounded in passages, on CMU DoG or your own conversations.
defaults:
  - override /data: cmu_dog
  - override /model: deliberation
data:
  sources: [turns, passages]
  lists: [turns, passages]
  max_length: {turns: 50, passages: 200, target: 100}
  too_long: truncate
vocab:
  size: 6000
model:
  dim: 128
  heads: 4
  ffn_dim: 256
  encoder_layers: 1
  decoder_layers: 1
  dropout: 0.1
task:
  label_smoothing: 0.0
  metrics: [bleu]
batch:
  sentences: 64
optim:
  lr: 5e-3
train:
  max_epochs: 1
  valid_every: 2000
  best_by: ppl
decode:
  beam_size: 3
  max_length: 50
  max_input_length: 200
