# A small, fast student of the run in task.teacher, on that run's data and with its vocabulary.
model:
  decoder_layers: 1 # decoding takes its time there
task:
  teacher: []
decode:
  beam_size: 1 # a student gains little from a beam
