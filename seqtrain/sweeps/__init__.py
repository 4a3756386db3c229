"""Sweeps: jobs under Hydra's launchers and sweepers, and a table that compares runs."""
