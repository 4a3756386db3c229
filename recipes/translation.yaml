# Your own files. The vocabulary, model and batch are sized for the corpus.
train:
  best_by: chrf
decode:
  split_sentences: auto
