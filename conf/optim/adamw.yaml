# AdamW.
kind: adamw

# The peak learning rate.
lr: auto
# Applies to matrices only.
weight_decay: 0.1
# Scale gradients down to this norm.
clip_norm: 1.0
# Adam's decay of the mean.
beta1: 0.9
# Adam's decay of the square.
beta2: 0.98
