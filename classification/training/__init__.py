"""Training a classifier: its options and batches."""
