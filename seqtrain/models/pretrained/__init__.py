"""Hugging Face models behind seqtrain's interfaces."""
