"""What a job means: its batches, loss terms, predictions and metrics."""
