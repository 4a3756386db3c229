# Warm up, and fall with the square root of the update. It needs no end.
kind: inverse_sqrt
