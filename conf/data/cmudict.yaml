# The CMU dictionary 0.7b, in its usual split.
defaults: [files, _self_]
dataset: cmudict
