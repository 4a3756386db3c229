# A Conformer encoder for speech, with CTC and a Transformer decoder.
kind: conformer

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
# The odd width of the convolutions, in steps of 40 ms.
kernel: 15
# CTC's share of the loss.
ctc_weight: 0.3
# Whether training masks random spans of time and of frequency.
spec_augment: true
