# A Conformer encoder for speech, with CTC and a Transformer decoder.
kind: conformer

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# dim: auto
#     The width of the model.
# encoder_layers: auto
#     The depth of the encoder.
# decoder_layers: auto
#     The depth of the decoder.
# dropout: auto
#     A typed 0 also switches off subword sampling and audio speeds.
# heads: auto
#     Attention heads.
# ffn_dim: auto
#     The width of the feed-forward layers.
# kernel: 15
#     The odd width of the convolutions, in steps of 40 ms.
# ctc_weight: 0.3
#     CTC's share of the loss.
