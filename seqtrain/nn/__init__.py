"""Building blocks of models, on activations that hold no padding."""
