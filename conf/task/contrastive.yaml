# Embed sentences so that similar ones lie close.
kind: contrastive

# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.
# temperature: 0.05
#     Cosines are divided by this.
# pooling: mean
#     Which states make a sentence's vector.
