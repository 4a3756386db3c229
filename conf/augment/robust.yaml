# Change some examples into what users paste: other case, typing mistakes, placeholders and terms.
defaults: [none, _self_]
join: 0.005
punctuation: 0.02
lower: 0.04
title: 0.01
upper: 0.002
typos: 0.12
copy: 0.07
hints: 0.04
