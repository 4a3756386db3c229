"""Record a run: its rows of metrics, and its sample outputs."""
