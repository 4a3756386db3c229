"""From files to the examples of each update."""
