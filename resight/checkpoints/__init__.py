"""Model files and published weights."""
