# Updates sized in tokens, to suit the corpus.
tokens: auto
sentences: null

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# tokens: auto
#     Tokens in one update, over all devices.
# sentences: null
#     Or examples in one update. This wins when set.
# micro_tokens: auto
#     Most tokens in one pass on one device.
# valid_tokens: auto
#     The same for evaluation; beams count.
