# A pre-norm Transformer, sized for the corpus unless you set its keys.
kind: transformer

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
# activation: relu
#     Of the feed-forward layers.
# norm: layer
#     LayerNorm or RMSNorm.
