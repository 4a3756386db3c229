# The CMU dictionary 0.7b, in its usual split.
dataset: cmudict
language: null
