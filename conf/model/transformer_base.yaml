# The size of Transformer base.
defaults: [transformer, _self_]
dim: 512
heads: 8
ffn_dim: 2048
encoder_layers: 6
decoder_layers: 6
