# Subword pieces with byte fallback, so that any text survives.
kind: sentencepiece
target_kind: null

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# size: auto
#     The most entries that a vocabulary may have.
# shared: auto
#     One vocabulary for both sides; `auto`: if they are alike.
# target_kind: null
#     Another kind of vocabulary for the target.
# target_size: null
#     Another size for the target's vocabulary.
# path: null
#     An existing vocabulary, model folder or `.model` file.
# extend: null
#     Add up to N entries to an existing vocabulary.
# max_unknown_rate: 0.05
#     Refuse an existing vocabulary that lacks more of the training tokens.
# algorithm: bpe
#     How pieces are learnt.
# sampling: null
#     Sample unigram segmentations with this exponent; lower is more varied.
