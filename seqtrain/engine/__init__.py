"""Train any task on any number of devices."""
