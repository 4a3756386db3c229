"""Run folders and model folders: what lies where, and what may be written over."""
