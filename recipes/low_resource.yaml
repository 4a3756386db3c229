# Few pairs: the plain model, then back-translation of data.monolingual.
defaults:
  - translation
vocab:
  shared: true # so that the model can turn round
train:
  in_stages: true
