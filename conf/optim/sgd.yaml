# Stochastic gradient descent with momentum.
kind: sgd

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# lr: auto
#     The peak learning rate.
# weight_decay: 0.0
#     Added to the gradient of matrices.
# clip_norm: 1.0
#     Scale gradients down to this norm.
# momentum: 0.9
#     Heavy-ball momentum.
