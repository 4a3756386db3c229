# A shard of the weights, gradients and optimizer state on each device.
defaults: [ddp, _self_]
kind: fsdp
