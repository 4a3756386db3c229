"""From what the user typed to the objects of a run."""
