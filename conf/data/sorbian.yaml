# Upper Sorbian to German: 60,000 pairs of news and other prose.
dataset: sorbian
language: hsb-de

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# dataset: sorbian
#     A public data set, used unless training files are given.
# language: hsb-de
#     Which part of the public set, such as `en-fr` or `hun`.
# train: {}
#     Training data.
# valid: {}
#     Validation data. Without any, 5% (at most 1,000) is held out.
# test: {}
#     Test data, scored once with the best model.
# corpora: {}
#     Named training corpora, in place of `train`.
# temperature: 1.0
#     Draw from corpora by their size to the power 1/T.
# valid_sets: {}
#     Further named validation sets.
# sources: [source]
#     The source fields, in order. One that is called `audio` holds paths.
# lists: []
#     The source fields that hold a list of texts, as JSON.
# features: []
#     Those that hold features such as `V;PST;3`, each one token.
# block_size: null
#     Train a language model on plain text, in blocks of N tokens.
# speeds: [0.9, 1.1]
#     Audio is also trained on at these speeds.
# columns: {}
#     A field's column: a name, a number from 1, or a language code.
# max_length: {}
#     A field's most tokens in training (256), or frames (3,000).
# too_long: drop
#     What training does with longer examples.
# encoding: utf-8
#     The encoding of files that are neither UTF-8 nor UTF-16.
# force_encoding: false
#     Read every file in `encoding`, even one that is valid UTF-8.
# normalize: true
#     Trim each text and bring it into Unicode NFC.
# delimiter: null
#     The separator of tables: any string, or `tab`.
# sheet: null
#     The sheet of workbooks: a name, or a number from 1.
# audio_dir: null
#     Where relative audio paths start.
# header: null
#     Whether tables have a header. By default it is detected.
# quoting: null
#     Whether tables quote cells. By default it is detected.
