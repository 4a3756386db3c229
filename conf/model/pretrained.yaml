# A Hugging Face model with its own tokenizer. It needs the hf extra.
kind: pretrained

# A name on the Hugging Face hub, or a folder.
name: null
# For a multilingual model: a code from its own list.
source_language: null
# The same for its output. For Whisper, `en` translates.
target_language: null
# In place of all the model's own rates.
dropout: null
# Train only LoRA adapters of this rank.
lora_rank: null
# Their scale; by default twice the rank.
lora_alpha: null
# The layers that get them; by default all linear ones.
lora_modules: []
# A decoder to join to the encoder in `model.name`.
decoder: null
# Text to put before each source.
prompt: ""
# For a language model: text to put after each source.
separator: "\n"
