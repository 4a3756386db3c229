# Warm up, hold, and fall in a straight line to zero.
kind: linear

# By default 5% of the run; for `inverse_sqrt`, 4,000.
warmup_updates: null
# The final share of the run that decays.
decay_share: 0.7
# The rate that the decay ends at.
min_lr: 0.0
