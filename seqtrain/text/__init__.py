"""The steps around a search that make it fit for real text. None of them needs a model."""
