# A translator for real text: capitals, paragraphs, placeholders, typing mistakes and glossaries.
defaults:
  - translation
  - override /augment: robust
decode:
  split_sentences: true
  protect: true
  fold_capitals: true
