# A Conformer encoder for speech, with CTC and a Transformer decoder.
kind: conformer
