# Reply in a conversation, through a pretrained model's chat template.
kind: chat

# Applies to the training loss only.
label_smoothing: 0.1
# Any of bleu, bleu_lc, chrf, wer, cer, sequence_error, ter, rouge1, rouge2, rougeL, rougeLsum, topK
# such as top5, or the import path of a `Metric`. With none, validation does not decode.
metrics: [bleu, chrf]
# sacreBLEU's tokenizer; `auto` is 13a except for scripts without spaces.
bleu_tokenizer: auto
# Count ROUGE on the stems of English words, as papers on summarisation do.
rouge_stemming: false
# Examples with one source are alternative references.
merge_references: false
