# The size of Transformer big.
defaults: [transformer_base, _self_]
dim: 1024
heads: 16
ffn_dim: 4096
