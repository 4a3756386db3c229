# Warm up, and fall along half a cosine to zero.
kind: cosine
