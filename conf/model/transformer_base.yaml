# The size of Transformer base.
defaults: [transformer, _self_]
dim: 512
heads: 8
ffn_dim: 2048
encoder_layers: 6
decoder_layers: 6

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# dim: 512
#     The width of the model.
# encoder_layers: 6
#     The depth of the encoder.
# decoder_layers: 6
#     The depth of the decoder.
# dropout: auto
#     A typed 0 also switches off subword sampling and audio speeds.
# heads: 8
#     Attention heads.
# ffn_dim: 2048
#     The width of the feed-forward layers.
# activation: relu
#     Of the feed-forward layers.
# norm: layer
#     LayerNorm or RMSNorm.
