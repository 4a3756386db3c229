# Muon for the layers' matrices, AdamW for the rest.
kind: muon

# The peak learning rate.
lr: auto
# Multiples of it for parts of the model, such as `[encoder:0.1,*embedding:2]`.
lr_factors: []
# Applies to matrices only.
weight_decay: 0.1
# Scale gradients down to this norm.
clip_norm: 1.0
# Adam's decay of the mean.
beta1: 0.9
# Adam's decay of the square.
beta2: 0.98
# Added to the root of Adam's square.
eps: 1.0e-8
# For the layers' matrices; AdamW takes the rest.
momentum: 0.95
