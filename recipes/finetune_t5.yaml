# Fine-tune T5, or another encoder-decoder in model.name, on Multi30k or your own files.
defaults:
  - override /data: multi30k
  - override /model: pretrained
  - override /optim: adamw
model:
  name: google-t5/t5-small
  prompt: "translate English to German:" # change it with the data or the model
batch:
  tokens: 1024
optim:
  lr: 5e-4
  weight_decay: 0.01
train:
  max_epochs: 1
  valid_every: 2000
decode:
  beam_size: 4
  split_sentences: auto
