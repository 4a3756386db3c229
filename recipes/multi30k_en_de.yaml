# English to German on tokenised Multi30k, scored on test 2016 as in the papers.
defaults:
  - override /data: multi30k_tokenized
vocab:
  size: 5000
model:
  dim: 128
  heads: 4
  ffn_dim: 384
  encoder_layers: 4
  decoder_layers: 2
  dropout: 0.2
  init: mimetic # embeddings from the corpus do worse in so long a run on these captions
task:
  bleu_tokenizer: none
batch:
  tokens: 2048
optim:
  lr: 6e-3
train:
  best_by: bleu
  max_epochs: 16
  valid_every: 1000
