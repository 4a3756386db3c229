# A Hugging Face model with its own tokenizer. It needs the hf extra.
kind: pretrained

# A name on the Hugging Face hub, or a folder: of a model, or of a LoRA adapter to train further.
name: null
# The branch, tag or commit to download.
revision: null
# The type of a frozen base. `auto`: bfloat16 if the run starts in it.
dtype: auto
# For a multilingual model: a code from its own list.
source_language: null
# The same for its output. For Whisper, `en` translates.
target_language: null
# In place of all the model's own rates.
dropout: null
# Train only LoRA adapters of this rank. `auto`: none, unless `model.name` is an adapter.
lora_rank: auto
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
# For the chat template, such as `model.template_arguments.enable_thinking=false`.
template_arguments: {}
# Codes to add, each with a related one to start from: `model.new_languages.hsb_Latn=ces_Latn`.
new_languages: {}
