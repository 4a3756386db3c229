# The likeliest token at each step.
defaults: [beam, _self_]
beam_size: 1
