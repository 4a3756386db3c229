# Embed sentences so that similar ones lie close.
kind: contrastive

# Cosines are divided by this.
temperature: 0.05
# Which states make a sentence's vector.
pooling: mean
