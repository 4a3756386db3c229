# Seeded random draws.
defaults: [beam, _self_]
_wins_: [sample]
sample: true
