# Beam search.
beam_size: 5
sample: false
