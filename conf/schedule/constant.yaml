# Warm up, and hold.
kind: constant
