# Warm up, and fall with the square root of the update. It needs no end.
kind: inverse_sqrt

# By default 5% of the run; for `inverse_sqrt`, 4,000.
warmup_updates: null
# The rate that the decay ends at.
min_lr: 0.0
