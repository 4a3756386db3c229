# The AN4 recordings.
dataset: an4
language: null
