# Warm up, and hold.
kind: constant

# By default 5% of the run; for `inverse_sqrt`, 4,000.
warmup_updates: null
