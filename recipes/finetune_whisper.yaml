# Fine-tune a Whisper model in model.name on your recordings. Set model.source_language.
defaults:
  - override /model: whisper
  - override /optim: adamw
  - override /decode: greedy
data:
  sources: [audio]
  speeds: []
model:
  name: openai/whisper-tiny
task:
  label_smoothing: 0.0
  metrics: [wer]
batch:
  sentences: 8
optim:
  weight_decay: 0.01
decode:
  allow_blank: true # the model's own settings rule that out, until it has learnt silence
train:
  best_by: wer
