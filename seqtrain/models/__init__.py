"""The models. Each has its keys, checks and automatic sizes in a config beside it."""
