# Fine-tune a chat model in model.name on your logs of messages, or on prompts and answers.
defaults:
  - override /model: pretrained
  - override /task: chat
  - override /optim: adamw
  - override /decode: greedy
data:
  normalize: false # messages reach the template as they are
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
task:
  label_smoothing: 0.0
  metrics: [] # validation goes by the loss, and does not decode
batch:
  sentences: 16
optim:
  weight_decay: 0.01
