# None of the built-in transforms.
# Choosing this option sets these keys even where a recipe has them.
_wins_: [join, punctuation, lower, title, upper, typos, copy, hints, stems, shuffle]

# The share of examples that get another example appended.
join: 0.0
# The share of examples that lose their final stop.
punctuation: 0.0
# The share of examples with the source in lower case.
lower: 0.0
# The share of examples with the source in title case.
title: 0.0
# The share of examples with both sides in capitals.
upper: 0.0
# The share of examples with typing mistakes in the source.
typos: 0.0
# The share of examples with placeholders to copy, for `decode.protect`.
copy: 0.0
# The share of examples with terms to use, for `decode.glossary`.
hints: 0.0
# The share of examples with a made-up start of the stem that both sides share.
stems: 0.0
# The share of examples with their `data.features` in another order.
shuffle: 0.0
# Your own transforms by name, in order: each one's `_target_` and its arguments.
transforms: {}
