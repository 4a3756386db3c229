# One id for each word between spaces.
kind: word
target_kind: null
