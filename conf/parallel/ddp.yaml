# A copy of the model on each device.
kind: ddp

# Processes to start; `auto`: as many GPUs as the batch keeps busy, or one CPU.
devices: auto
# `auto`: CUDA if there is a GPU.
device: auto
# `auto`: float32 on a CPU; on a GPU bfloat16, or else float16 if the model allows.
precision: auto
# Recompute each layer to save memory.
activation_checkpointing: false
# Compile the layers and the loss. `auto`: on a GPU, if the run is long and that is faster.
compile: auto
# Replay the Transformer's passes and search steps as CUDA graphs. `auto`: where that is faster.
cuda_graphs: false
# How often to restart after a rank dies or stalls.
max_restarts: 3
# How long a rank waits for the others.
timeout_minutes: 30.0
