# Muon for the layers' matrices, AdamW for the rest.
kind: muon

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# lr: auto
#     The peak learning rate.
# weight_decay: 0.1
#     Applies to matrices only.
# clip_norm: 1.0
#     Scale gradients down to this norm.
# beta1: 0.9
#     Adam's decay of the mean.
# beta2: 0.98
#     Adam's decay of the square.
# momentum: 0.95
#     For the layers' matrices; AdamW takes the rest.
