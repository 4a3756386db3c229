format: 2
seed: 1
run:
  dir: /tmp/seqtrain-k3deiprf/run/stages/back-translation
  name: low_resource
  loggers: []
  code_may_change: false
  profile: false
data:
  dataset: null
  language: null
  source_language: null
  target_language: null
  train:
    source: null
    target: null
    files: {}
    path: null
    limit: null
    tag: null
    columns: {}
  valid:
    source: null
    target: null
    files: {}
    path: /tmp/seqtrain-k3deiprf/run/stages/corpora/valid.jsonl
    limit: null
    tag: null
    columns:
      target:
      - target
  test:
    source: null
    target: null
    files: {}
    path: null
    limit: null
    tag: null
    columns: {}
  monolingual: null
  corpora:
    real:
      source: null
      target: null
      files: {}
      path: /tmp/seqtrain-k3deiprf/run/stages/corpora/real.jsonl
      limit: null
      tag: null
      columns: {}
      weight: 1.0
      synthetic: null
    back:
      source: null
      target: null
      files: {}
      path: /tmp/seqtrain-k3deiprf/run/stages/corpora/back.jsonl
      limit: null
      tag: null
      columns: {}
      weight: 1.0
      synthetic: null
  temperature: 1.0
  valid_sets: {}
  sources:
  - source
  lists: []
  features: []
  block_size: null
  speeds:
  - 0.9
  - 1.1
  columns: {}
  max_length:
    source: 256
    target: 256
  too_long: drop
  encoding: utf-8
  force_encoding: false
  normalize: true
  delimiter: null
  sheet: null
  audio_dir: null
  header: null
  quoting: null
  allow:
  - slips
  - languages
augment:
  join: 0.0
  punctuation: 0.0
  lower: 0.0
  title: 0.0
  upper: 0.0
  typos: 0.0
  copy: 0.0
  hints: 0.0
  stems: 0.0
  transforms: {}
vocab:
  kind: sentencepiece
  size: 300
  shared: true
  target_kind: null
  target_size: null
  path: null
  extend: null
  max_unknown_rate: 1.0
  algorithm: bpe
  sampling: null
model:
  kind: transformer
  dim: 8
  encoder_layers: 1
  decoder_layers: 1
  dropout: 0.0
  heads: 2
  ffn_dim: 8
  activation: relu
  ffn_bias: false
  norm: layer
  norm_position: pre
  positions: rotary
  max_positions: 1024
  tie_embeddings: true
  init: corpus
  feed_forward: {}
  attention: {}
task:
  kind: seq2seq
  label_smoothing: 0.1
  metrics:
  - sequence_error
  - cer
  bleu_tokenizer: auto
  rouge_stemming: false
  merge_references: false
  consistency: 0.0
  teacher: null
  teacher_outputs: true
  teacher_weight: auto
  source_only: null
batch:
  tokens: 256
  sentences: 10
  micro_tokens: auto
  valid_tokens: auto
optim:
  kind: muon
  lr: 0.01
  lr_factors: []
  clip_norm: 1.0
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.98
  eps: 1.0e-08
  momentum: 0.95
schedule:
  kind: linear
  warmup_updates: null
  min_lr: 0.0
  decay_share: 0.7
parallel:
  kind: ddp
  devices: auto
  device: cpu
  precision: auto
  activation_checkpointing: false
  compile: auto
  cuda_graphs: false
  max_restarts: 3
  timeout_minutes: 30.0
train:
  max_updates: 24
  max_epochs: null
  max_minutes: null
  until_plateau: false
  in_stages: false
  log_every: 1
  valid_every: 50
  save_every: null
  save_every_minutes: 15.0
  keep_checkpoints: 1
  best_by: loss
  patience: null
  init_from: /tmp/seqtrain-k3deiprf/run/stages/plain
  freeze: []
  callbacks: {}
decode:
  beam_size: 1
  length_penalty: 1.0
  stopping: early
  min_length: null
  max_length: 6
  max_length_ratio: 1.67
  extra_length: 20
  max_input_length: 1024
  too_long: refuse
  allow_blank: false
  control_characters: ''
  tag: null
  prefix: null
  split_sentences: true
  protect: false
  protect_patterns: []
  fold_capitals: false
  glossary: null
  no_repeat_ngram: null
  replace_unk: false
  copy_unknown: false
  ctc_weight: 0.5
  n_best: 1
  mbr: null
  sample: false
  temperature: 1.0
  top_k: null
  top_p: 1.0
  seed: 0
chosen: []
fingerprints:
  data.corpora.real: 319862c2c1992868e042a36d5a7b04f4
  data.corpora.back: a5552d9240ae96a6ac4d27a24815c8fe
  data.valid: 201e08eac22fc73d3634b990287a1111
usual_length: 6
code: {}
header: null
overruled: {}
versions:
  python: 3.11.7
  seqtrain: 0.2.0
  torch: 2.13.0+cpu
  hydra-core: 1.3.8
  omegaconf: 2.3.1
  sentencepiece: 0.2.3
  sacrebleu: 2.6.0
  safetensors: 0.8.0
  numpy: 2.4.6
  tensorboard: 2.22.0
  transformers: 5.27.1
