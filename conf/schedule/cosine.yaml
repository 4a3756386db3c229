# Warm up, and fall along half a cosine to zero.
kind: cosine

# By default 5% of the run; for `inverse_sqrt`, 4,000.
warmup_updates: null
# The rate that the decay ends at.
min_lr: 0.0
