"""What the tasks share: options, the training loop, model files, devices, images and reports."""

import os

# Resight sends nothing anywhere, and these libraries would as soon as they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
