# Reply in a conversation, through a pretrained model's chat template.
kind: chat

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# label_smoothing: 0.1
#     Applies to the training loss only.
# metrics: [bleu, chrf]
#     Any of bleu, bleu_lc, chrf, wer, cer, sequence_error, ter, rouge1, rouge2, rougeL, or the
#     import path of a `Metric`. With none, validation does not decode.
# bleu_tokenizer: auto
#     sacreBLEU's tokenizer; `auto` is 13a except for scripts without spaces.
# merge_references: false
#     Examples with one source are alternative references.
# consistency: 0.0
#     R-Drop: the weight of the KL between two dropout passes.
# teacher: null
#     A run to distil, or a list of them as an ensemble.
# teacher_outputs: true
#     Train on the teacher's outputs in place of the targets.
# teacher_weight: auto
#     Its distribution's share of the loss; `auto`: 0.5 if the vocabulary is shared.
# source_only: null
#     Further source text for the teacher to write for.
