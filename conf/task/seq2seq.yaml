# Write a target text for a source text.
kind: seq2seq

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
# R-Drop: the weight of the KL between two dropout passes.
consistency: 0.0
# A run to distil, or a list of them as an ensemble.
teacher: null
# Train on the teacher's outputs in place of the targets.
teacher_outputs: true
# Its distribution's share of the loss; `auto`: 0.5 if the vocabulary is shared.
teacher_weight: auto
# Further source text for the teacher to write for.
source_only: null
