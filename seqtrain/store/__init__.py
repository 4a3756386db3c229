"""All that is on disk: atomic files, the cache, run and model folders, and their migration."""
