"""Find outputs with any decoder that can be stepped."""
