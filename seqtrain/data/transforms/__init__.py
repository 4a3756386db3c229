"""Transforms change training examples as they are drawn."""
