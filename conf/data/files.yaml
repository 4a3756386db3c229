# Your own files.
dataset: null
language: null
