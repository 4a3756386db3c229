# Multi30k captions, lower-cased and tokenised as in most papers.
dataset: multi30k_tokenized
language: en-de
