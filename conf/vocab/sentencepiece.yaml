# Subword pieces with byte fallback, so that any text survives.
kind: sentencepiece
target_kind: null
