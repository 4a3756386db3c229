# The default option of each group. Each option's file lists its keys and their defaults.
defaults:
  - data: files
  - augment: none
  - vocab: sentencepiece
  - model: transformer
  - task: seq2seq
  - batch: auto
  - optim: muon
  - schedule: linear
  - parallel: ddp
  - decode: beam
  - _self_
