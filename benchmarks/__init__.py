"""Measurements of speed, memory and endurance. Each module runs with `python -m`."""
