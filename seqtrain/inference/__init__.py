"""Put a trained model to work."""
