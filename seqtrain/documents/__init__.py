"""Files in, and the same kind of files out. Nothing here needs torch."""
