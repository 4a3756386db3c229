# Fine-tune an encoder-decoder in model.name, such as T5, BART, Marian or NLLB, on your own files.
defaults:
  - override /model: pretrained
  - override /optim: adamw
model:
  name: google/flan-t5-small
batch:
  tokens: 1024
optim:
  weight_decay: 0.01
train:
  best_by: chrf
decode:
  beam_size: 4
  split_sentences: auto
