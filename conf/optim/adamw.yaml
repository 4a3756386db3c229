# AdamW.
kind: adamw
