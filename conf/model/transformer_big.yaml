# The size of Transformer big.
defaults: [transformer_base, _self_]
dim: 1024
heads: 16
ffn_dim: 4096

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# dim: 1024
#     The width of the model.
# encoder_layers: 6
#     The depth of the encoder.
# decoder_layers: 6
#     The depth of the decoder.
# dropout: auto
#     A typed 0 also switches off subword sampling and audio speeds.
# heads: 16
#     Attention heads.
# ffn_dim: 4096
#     The width of the feed-forward layers.
# activation: relu
#     Of the feed-forward layers.
# norm: layer
#     LayerNorm or RMSNorm.
