# Warm up, hold, and fall in a straight line to zero.
kind: linear

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# warmup_updates: null
#     By default 5% of the run; for `inverse_sqrt`, 4,000.
# decay_share: 0.7
#     The final share of the run that decays to 0.
