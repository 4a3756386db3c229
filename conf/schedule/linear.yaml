# Warm up, hold, and fall in a straight line to zero.
kind: linear

# By default 5% of the run; for `inverse_sqrt`, 4,000.
warmup_updates: null
# The final share of the run that decays to 0.
decay_share: 0.7
