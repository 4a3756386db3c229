# A Hugging Face model with its own tokenizer. It needs the hf extra.
kind: pretrained

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# name: null
#     A name on the Hugging Face hub, or a folder.
# source_language: null
#     For a multilingual model: a code from its own list.
# target_language: null
#     The same for its output. For Whisper, `en` translates.
# dropout: null
#     In place of all the model's own rates.
# lora_rank: null
#     Train only LoRA adapters of this rank.
# lora_alpha: null
#     Their scale; by default twice the rank.
# lora_modules: []
#     The layers that get them; by default all linear ones.
# decoder: null
#     A decoder to join to the encoder in `model.name`.
# prompt: ""
#     Text to put before each source.
# separator: \n
#     For a language model: text to put after each source.
