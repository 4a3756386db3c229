# The likeliest token at each step.
beam_size: 1
sample: false
