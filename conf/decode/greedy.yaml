# The likeliest token at each step.
beam_size: 1
sample: false

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# beam_size: 1
#     1 is greedy search.
# length_penalty: 1.0
#     A score is the log-probability over length**this.
# stopping: early
#     `exact` goes on until no hypothesis of the beam can win at any length.
# max_length: null
#     Most output tokens, in place of the ratio.
# max_length_ratio: auto
#     Outputs end at this times the source's length, plus `extra_length`.
# extra_length: auto
#     In tokens; `auto`: 10, or 512 for a language model's answers.
# max_input_length: auto
#     Most tokens of an input; `auto`: 1,024, or `data.max_length` if higher.
# too_long: truncate
#     What happens to longer inputs.
# allow_blank: false
#     Allow a blank output for an input that is not blank.
# control_characters: auto
#     Those that an output may hold; `auto`: those in the training targets.
# tag: null
#     The tag to put before each source, if training used tags.
# prefix: null
#     Text that every output starts with.
# split_sentences: false
#     Translate an input's sentences one by one, and join them.
# protect: false
#     Keep URLs, placeholders, tags, emoji and codes exactly as they are.
# protect_patterns: []
#     Regular expressions for further spans to keep.
# fold_capitals: false
#     Translate capitals in lower case, and write capitals again.
# glossary: null
#     A table of terms and what they have to become.
# no_repeat_ngram: null
#     Never write the same N tokens twice.
# replace_unk: false
#     For an LSTM: write the most-attended source token for UNK.
# copy_unknown: false
#     Write the source's unknown characters for UNK, in their order.
# ctc_weight: 0.5
#     For speech: CTC's share of the score.
# n_best: 1
#     Outputs for each input.
# mbr: null
#     Choose among N candidates by their mean chrF.
# sample: false
#     Draw outputs at random in place of searching.
# temperature: 1.0
#     For sampling: above 1 is more varied.
# top_k: null
#     For sampling: draw from the K likeliest tokens.
# top_p: 1.0
#     For sampling: draw from this much of the mass.
# seed: 0
#     For sampling: a draw depends on this and on the line number.
