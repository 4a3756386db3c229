"""Write and score texts with a model: the searches, and the steps on text around them."""
