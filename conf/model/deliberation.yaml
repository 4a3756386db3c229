# For grounded dialogue: an incremental encoder, and a decoder with two passes.
kind: deliberation

# The width of the model.
dim: auto
# The depth of the encoder.
encoder_layers: auto
# The depth of the decoder.
decoder_layers: auto
# The rate in all layers; `auto` goes by the corpus and the budget.
dropout: auto
# Attention heads.
heads: auto
# The width of the feed-forward layers.
ffn_dim: auto
# The most tokens of a first-pass draft.
draft_length: 32
