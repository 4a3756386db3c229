format: 2
seed: 1
run:
  dir: /tmp/seqtrain-_dzd903q/run
  name: an4_asr
  loggers: []
  code_may_change: false
  profile: false
data:
  dataset: an4
  language: null
  source_language: null
  target_language: null
  train:
    source: null
    target: null
    files: {}
    path: /tmp/seqtrain-_dzd903q/speech.train.jsonl
    limit: null
    tag: null
    columns: {}
  valid:
    source: null
    target: null
    files: {}
    path: /tmp/seqtrain-_dzd903q/speech.valid.jsonl
    limit: null
    tag: null
    columns: {}
  test:
    source: null
    target: null
    files: {}
    path: null
    limit: null
    tag: null
    columns: {}
  corpora: {}
  temperature: 1.0
  valid_sets: {}
  sources:
  - audio
  lists: []
  features: []
  block_size: null
  speeds:
  - 0.9
  - 1.1
  columns: {}
  max_length: {}
  too_long: drop
  encoding: utf-8
  force_encoding: false
  normalize: true
  delimiter: null
  sheet: null
  audio_dir: null
  header: null
  quoting: null
  allow: []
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
  kind: char
  size: 20000
  shared: true
  target_kind: null
  target_size: null
  path: null
  extend: null
  max_unknown_rate: 0.05
  decompose: false
model:
  kind: conformer
  dim: 8
  encoder_layers: 1
  decoder_layers: 1
  dropout: 0.0
  heads: 2
  ffn_dim: 8
  kernel: 15
  ctc_weight: 0.3
  spec_augment: true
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
  tokens: 4096
  sentences: 10
  micro_tokens: auto
  valid_tokens: auto
optim:
  kind: muon
  lr: 0.02
  lr_factors: []
  clip_norm: 1.0
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.98
  eps: 1.0e-08
  momentum: 0.95
schedule:
  kind: constant
  warmup_updates: 0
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
  max_updates: 6
  max_epochs: null
  max_minutes: null
  log_every: 1
  valid_every: 1000
  save_every: null
  save_every_minutes: 15.0
  keep_checkpoints: 1
  best_by: loss
  patience: null
  init_from: null
  freeze: []
  callbacks: {}
decode:
  beam_size: 2
  length_penalty: 1.0
  stopping: early
  min_length: null
  max_length: 6
  max_length_ratio: 0.09
  extra_length: 20
  max_input_length: 3000
  too_long: refuse
  allow_blank: false
  control_characters: ''
  tag: null
  prefix: null
  split_sentences: false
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
chosen:
- data.source_language
- data.target_language
- vocab.size
- vocab.shared
- decode.max_input_length
- decode.too_long
- decode.max_length_ratio
- decode.extra_length
- decode.control_characters
fingerprints:
  data.train: cd87ec240d1432aec52b877197ab07eefbc45bc99030322c
  data.valid: 0224f889ab16961aa121954903d047072d083a87d3669948
usual_length: null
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
