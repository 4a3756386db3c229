# A stacked LSTM with global attention and input feeding.
kind: lstm
encoder_layers: 2
decoder_layers: 1
