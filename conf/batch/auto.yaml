# Updates sized in tokens, to suit the corpus.
# Choosing this option sets these keys even where a recipe has them.
_wins_: [tokens, sentences]

# Tokens in one update, over all devices.
tokens: auto
# Or examples in one update. This wins when set.
sentences: null
# Most tokens in one pass on one device.
micro_tokens: auto
# The same for evaluation; beams count.
valid_tokens: auto
