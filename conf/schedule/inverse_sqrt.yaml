# Warm up, and fall with the square root of the update. It needs no end.
kind: inverse_sqrt

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# warmup_updates: null
#     By default 5% of the run; for `inverse_sqrt`, 4,000.
