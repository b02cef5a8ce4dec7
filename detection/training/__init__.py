"""Training a detector: its options, starting weights and batches."""
