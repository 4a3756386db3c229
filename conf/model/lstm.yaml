# A stacked LSTM with global attention and input feeding.
kind: lstm
encoder_layers: 2
decoder_layers: 1

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# dim: auto
#     The width of the model.
# encoder_layers: 2
#     The depth of the encoder.
# decoder_layers: 1
#     The depth of the decoder.
# dropout: auto
#     A typed 0 also switches off subword sampling and audio speeds.
# bidirectional: true
#     Whether the encoder also reads backwards.
