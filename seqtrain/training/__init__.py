"""One run, from its config to a finished folder: `start` calls `prepare`, then `assemble`."""
