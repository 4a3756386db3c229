# The default option of each group, and the keys that belong to none.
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
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

# All randomness in training derives from it.
seed: 1

run:
  # The run folder. By default `runs/<recipe>/<time>`.
  dir: null
  # The recipe's name, for the default folder.
  name: run
  # Loggers beside TensorBoard, each an extra.
  loggers: []
  # Resume, this once, although the code of a plug-in has been edited.
  code_may_change: false
  # Write a `torch.profiler` trace of three updates into `profile/`.
  profile: false

train:
  # The first limit that is reached ends the run.
  max_updates: null
  # `auto` applies if no other limit is set.
  max_epochs: auto
  # Counts validations too, across resumes.
  max_minutes: null
  # Hold the learning rate while validation gains, then anneal, with the limit as a ceiling. `auto`
  # does so for a new model on a small corpus, if no limit is set.
  until_plateau: auto
  # After the plain model, go on with back-translation, and keep what validation prefers.
  in_stages: false
  # Updates between rows of training metrics.
  log_every: 100
  # Updates between validations.
  valid_every: auto
  # Updates between saves. Validations also save.
  save_every: null
  # Minutes between saves.
  save_every_minutes: 15.0
  # How many of the newest stay, beside the best.
  keep_checkpoints: 2
  # The metric that picks the model; `NAME/metric` for a named set.
  best_by: loss
  # Stop after this many validations without a gain.
  patience: null
  # Start from this run's model and vocabulary.
  init_from: null
  # Parts that stay as they are, such as `[encoder,*embedding]`.
  freeze: []
  # Each a `_target_` and its keys: code to run after each update and validation.
  callbacks: {}

# A run has its own folder and its own log. An empty name means that the user has set none.
hydra:
  job: {name: seqtrain, chdir: false}
  run: {dir: ""}
  sweep: {dir: ""}
  output_subdir: null
