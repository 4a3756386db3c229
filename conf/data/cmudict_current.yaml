# The current CMU dictionary, from the demo extra.
dataset: cmudict_current
language: null
