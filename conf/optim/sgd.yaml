# Stochastic gradient descent with momentum.
kind: sgd

# The peak learning rate.
lr: auto
# Multiples of it for parts of the model, such as `[encoder:0.1,*embedding:2]`.
lr_factors: []
# Added to the gradient of matrices.
weight_decay: 0.0
# Scale gradients down to this norm.
clip_norm: 1.0
# Heavy-ball momentum.
momentum: 0.9
