# A Transformer, sized for the corpus unless you set its keys.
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
# Whether the feed-forward layers have biases.
ffn_bias: false
# LayerNorm or RMSNorm.
norm: layer
# Before each branch of a layer, or after its sum with the input.
norm_position: pre
# `rotary` adds sinusoids too. `learned` starts from them.
positions: rotary
# How many learned positions there are.
max_positions: 1024
# One table for the output and the target's tokens, and for the source's in a shared vocabulary.
tie_embeddings: true
# The starting weights. With `mimetic`, attention starts out lining targets up with their sources.
# `corpus` adds embeddings from the corpus, and is the `auto` for pairs of texts in subwords,
# unless the model is a subclass.
init: auto
# A `_target_` and its keys, in place of the feed-forward layers.
feed_forward: {}
# A `_target_` and its keys, in place of scaled dot-product attention.
attention: {}
