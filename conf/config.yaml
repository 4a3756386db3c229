# The default option of each group. The keys and their defaults are in seqtrain/config/schema.py.
defaults:
  - data: files
  - vocab: sentencepiece
  - model: transformer
  - task: seq2seq
  - batch: auto
  - optim: muon
  - schedule: linear
  - parallel: ddp
  - decode: beam
  - _self_
