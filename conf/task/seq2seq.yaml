# Write a target text for a source text.
kind: seq2seq
