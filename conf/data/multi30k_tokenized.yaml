# Multi30k captions, lower-cased and tokenised as in most papers.
defaults: [files, _self_]
dataset: multi30k_tokenized
language: en-de
