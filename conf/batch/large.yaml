# The 25,000 tokens an update that are usual for WMT.
tokens: 25000
sentences: null
