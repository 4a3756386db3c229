# Seeded random draws.
sample: true
