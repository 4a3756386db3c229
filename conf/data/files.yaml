# Your own files.
# Choosing this option sets these keys even where a recipe has them.
_wins_: [dataset, language]

# A public data set, used unless training files are given.
dataset: null
# Which part of the public set, such as `en-fr` or `hun`.
language: null
# A BCP 47 code; `auto` goes by the files' metadata, columns or endings.
source_language: auto
# The same for the targets.
target_language: auto
# Training data. The other sets of files have the same keys.
train:
  # Line-aligned source file, list of files or glob.
  source: null
  # The target files that go with them.
  target: null
  # The files of further `data.sources`.
  files: {}
  # Or tables in any format, or a Kaldi or LJSpeech folder.
  path: null
  # Use only the first N examples.
  limit: null
  # A token to put before each source, such as its target language.
  tag: null
  # As `data.columns`, for these tables alone.
  columns: {}
# Validation data. Without any, 5% (at most 1,000) is held out.
valid: {}
# Test data, scored once with the best model.
test: {}
# Further text in the target language, one sentence a line, for `train.in_stages`.
monolingual: null
# Named training corpora, in place of `train`. Each may have a `weight`, its relative share,
# and may be `synthetic`.
corpora: {}
# Draw from corpora by their size to the power 1/T.
temperature: 1.0
# Further named validation sets.
valid_sets: {}
# The source fields, in order. One that is called `audio` holds paths.
sources: [source]
# The source fields that hold a list of texts, as JSON.
lists: []
# Those that hold features such as `V;PST;3`, each one token.
features: []
# Train a language model on plain text, in blocks of N tokens.
block_size: null
# Audio is also trained on at these speeds.
speeds: [0.9, 1.1]
# A field's column: a name, a number from 1, or a language code.
columns: {}
# A field's most tokens or frames in training. By default it fits the data.
max_length: {}
# What training does with longer examples.
too_long: drop
# The encoding of files that are neither UTF-8 nor UTF-16.
encoding: "utf-8"
# Read every file in `encoding`, even one that is valid UTF-8.
force_encoding: false
# Trim each text and bring it into Unicode NFC.
normalize: true
# The separator of tables: any string, or `tab`.
delimiter: null
# The sheet of workbooks: a name, a number from 1, or `all` that fit.
sheet: null
# Where relative audio paths start.
audio_dir: null
# Whether tables have a header, or the names in one that they may have. By default it is detected.
header: null
# Whether tables quote cells. By default it is detected.
quoting: null
# Let these pass: `slips` between files, mixed `languages`, the first of several `sheets`, and
# XLIFF as whole `paragraphs`, finished or not.
allow: []
