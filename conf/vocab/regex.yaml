# One id for each match of a pattern, and for each character between matches.
kind: regex
# Choosing this option sets these keys even where a recipe has them.
_wins_: [target_kind]

# The most entries that a vocabulary may have.
size: auto
# One vocabulary for both sides; `auto`: if they are alike.
shared: auto
# Another kind of vocabulary for the target.
target_kind: null
# Another size for the target's vocabulary.
target_size: null
# An existing vocabulary, model folder or `.model` file.
path: null
# Add up to N entries to an existing vocabulary.
extend: null
# Refuse an existing vocabulary that lacks more of the training tokens.
max_unknown_rate: 0.05
# A regular expression that matches one token.
pattern: '\w+'
