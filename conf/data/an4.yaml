# The AN4 recordings.
defaults: [files, _self_]
dataset: an4
