# Multi30k captions, as cased text.
defaults: [files, _self_]
dataset: multi30k
language: en-de
