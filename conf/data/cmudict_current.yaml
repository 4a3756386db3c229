# The current CMU dictionary, from the demo extra.
defaults: [files, _self_]
dataset: cmudict_current
