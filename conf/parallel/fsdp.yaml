# A shard of the weights, gradients and optimizer state on each device.
kind: fsdp
