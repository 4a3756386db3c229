# Join a pretrained encoder to a pretrained decoder, on Multi30k or your own files.
defaults:
  - finetune_t5
model:
  name: distilbert/distilbert-base-uncased
  decoder: distilbert/distilgpt2
  prompt: ""
optim:
  lr: 3e-4
train:
  max_epochs: 5
