# A Whisper model from Hugging Face. It needs the hf and speech extras.
kind: whisper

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
# A clip with an empty transcript teaches it to write nothing, and is not dropped.
learn_silence: true
