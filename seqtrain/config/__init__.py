"""From what the user typed to a checked config. It reads no data and builds nothing."""
