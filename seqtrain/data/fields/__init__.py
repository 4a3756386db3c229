"""Field types: how each kind of value in an example is read, encoded, limited and reported."""
