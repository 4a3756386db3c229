# Fine-tune the encoder-decoder in model.name to summarise. It reads the start of a longer text.
defaults:
  - finetune_seq2seq
model:
  prompt: "summarize: "
data:
  too_long: truncate
  max_length: {source: 1000, target: 256}
task:
  metrics: [rouge1, rouge2, rougeL, rougeLsum]
  rouge_stemming: true
batch:
  tokens: 8192
train:
  best_by: rougeLsum
decode:
  split_sentences: false
  max_input_length: 1000
  too_long: truncate
  min_length: 10
  max_length: 256
  no_repeat_ngram: 3
