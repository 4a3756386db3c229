# A Hugging Face model with its own tokenizer. It needs the hf extra.
kind: pretrained
