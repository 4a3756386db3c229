# Updates sized in tokens, to suit the corpus.
tokens: auto
sentences: null
