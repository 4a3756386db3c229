# Warm up, hold, and fall in a straight line to zero.
kind: linear
