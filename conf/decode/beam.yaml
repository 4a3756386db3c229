# Beam search.
# Choosing this option sets these keys even where a recipe has them.
_wins_: [beam_size, sample]

# 1 is greedy search.
beam_size: 5
# A score is the log-probability over length**this.
length_penalty: 1.0
# `exact` goes on until no hypothesis of the beam can win at any length.
stopping: early
# Fewest output tokens.
min_length: null
# Most output tokens, in place of the ratio.
max_length: null
# Outputs end at this times the source's length, plus `extra_length`.
max_length_ratio: auto
# In tokens; `auto`: as long as a long training target, or 512 for a language model's answers.
extra_length: auto
# Most tokens of an input; `auto`: 1,024, or twice `data.max_length` if higher.
max_input_length: auto
# What happens to longer inputs; `auto` refuses them, unless training cuts texts too.
too_long: auto
# Allow a blank output for an input that is not blank.
allow_blank: false
# Those that an output may hold; `auto`: those in the training targets.
control_characters: auto
# The tag to put before each source, if training used tags.
tag: null
# Text that every output starts with.
prefix: null
# Translate an input's sentences one by one; `auto`: if training had single ones.
split_sentences: false
# Keep URLs, placeholders, tags, emoji and codes exactly as they are.
protect: false
# Regular expressions for further spans to keep.
protect_patterns: []
# Translate capitals in lower case, and write capitals again.
fold_capitals: false
# A table of terms and what they have to become.
glossary: null
# Never write the same N tokens twice.
no_repeat_ngram: null
# For an LSTM: write the most-attended source token for UNK.
replace_unk: false
# Write the source's unknown characters for UNK, in their order.
copy_unknown: false
# For speech: CTC's share of the score.
ctc_weight: 0.5
# Outputs for each input.
n_best: 1
# Choose among N candidates by their mean chrF.
mbr: null
# Draw outputs at random in place of searching.
sample: false
# For sampling: above 1 is more varied.
temperature: 1.0
# For sampling: draw from the K likeliest tokens.
top_k: null
# For sampling: draw from this much of the mass.
top_p: 1.0
# For sampling: a draw depends on this and on the line number.
seed: 0
