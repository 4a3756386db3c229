# Fine-tune a language model on your prompts and completions, or on plain text.
defaults:
  - override /model: pretrained
  - override /optim: adamw
  - override /decode: greedy
model:
  name: distilbert/distilgpt2
task:
  label_smoothing: 0.0
  metrics: []
optim:
  weight_decay: 0.01
