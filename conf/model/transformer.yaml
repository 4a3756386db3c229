# A pre-norm Transformer, sized for the corpus unless you set its keys.
kind: transformer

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
# Of the feed-forward layers.
activation: relu
# LayerNorm or RMSNorm.
norm: layer
