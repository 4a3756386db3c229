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
