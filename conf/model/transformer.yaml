# A pre-norm Transformer, sized for the corpus unless you set its keys.
kind: transformer
