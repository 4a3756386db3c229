"""The formats of data files. `table.py` lists them, and chooses one by the content of a file."""
