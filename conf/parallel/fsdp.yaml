# A shard of the weights, gradients and optimizer state on each device.
kind: fsdp

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# devices: auto
#     Processes to start; `auto`: every GPU, or one CPU.
# device: auto
#     `auto`: CUDA if there is a GPU.
# precision: auto
#     `auto`: float32 on a CPU; on a GPU bfloat16, or else float16 if the model allows.
# activation_checkpointing: false
#     Recompute each layer to save memory.
# compile: false
#     Run the layers through `torch.compile`.
# max_restarts: 3
#     How often to restart after a rank dies or stalls.
# timeout_minutes: 30.0
#     How long a rank waits for the others.
