# Change some examples into what users paste: other case, typing mistakes, placeholders and terms.
join: 0.005
punctuation: 0.02
lower: 0.04
title: 0.01
upper: 0.002
typos: 0.12
copy: 0.07
hints: 0.04

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# join: 0.005
#     The share of examples that get another example appended.
# punctuation: 0.02
#     The share of examples that lose their final stop.
# lower: 0.04
#     The share of examples with the source in lower case.
# title: 0.01
#     The share of examples with the source in title case.
# upper: 0.002
#     The share of examples with both sides in capitals.
# typos: 0.12
#     The share of examples with typing mistakes in the source.
# copy: 0.07
#     The share of examples with placeholders to copy, for `decode.protect`.
# hints: 0.04
#     The share of examples with terms to use, for `decode.glossary`.
# stems: 0.0
#     The share of examples with a made-up start of the stem that both sides share.
# transforms: {}
#     Your own transforms by name, in order: each one's `_target_` and its arguments.
