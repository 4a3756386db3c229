# One id for each character.
kind: char
target_kind: null
