# A copy of the model on each device.
kind: ddp

# Processes to start; `auto`: every GPU, or one CPU.
devices: auto
# `auto`: CUDA if there is a GPU.
device: auto
# `auto`: float32 on a CPU; on a GPU bfloat16, or else float16 if the model allows.
precision: auto
# Recompute each layer to save memory.
activation_checkpointing: false
# Run the layers through `torch.compile`.
compile: false
# How often to restart after a rank dies or stalls.
max_restarts: 3
# How long a rank waits for the others.
timeout_minutes: 30.0
