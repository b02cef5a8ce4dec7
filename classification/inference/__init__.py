"""Running trained classifiers on images."""
