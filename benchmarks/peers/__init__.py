"""seqtrain beside Eole, the Hugging Face Trainer and Marian, on the same work."""
