"""Timings beside torchvision. Run `python -m benchmarks --help` in a checkout."""
