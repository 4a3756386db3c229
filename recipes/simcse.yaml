# Sentence embeddings by contrastive learning, scored on the STS Benchmark.
defaults:
  - override /data: stsb
  - override /model: pretrained
  - override /task: contrastive
  - override /optim: adamw
data:
  too_long: truncate
model:
  name: distilbert/distilbert-base-uncased
batch:
  sentences: 64
optim:
  lr: 5e-5
  weight_decay: 0.0
train:
  max_epochs: 1
  valid_every: 500
  log_every: 20
  best_by: spearman
