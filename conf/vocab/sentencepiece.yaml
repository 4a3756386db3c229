# Subword pieces with byte fallback, so that any text survives.
kind: sentencepiece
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
# How pieces are learnt.
algorithm: bpe
# Sample unigram segmentations with this exponent; lower is more varied.
sampling: null
