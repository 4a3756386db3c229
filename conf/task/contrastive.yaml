# Embed sentences so that similar ones lie close.
kind: contrastive
