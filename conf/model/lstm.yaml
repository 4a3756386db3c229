# A stacked LSTM with global attention and input feeding.
kind: lstm
# Choosing this option sets these keys even where a recipe has them.
_wins_: [encoder_layers, decoder_layers]

# The width of the model.
dim: auto
# The depth of the encoder.
encoder_layers: 2
# The depth of the decoder.
decoder_layers: 1
# The rate in all layers; `auto` goes by the corpus and the budget.
dropout: auto
# Whether the encoder also reads backwards.
bidirectional: true
