"""A run from start to end: its folder, its ranks and its plan."""
