# Multi30k captions, as cased text.
dataset: multi30k
language: en-de
