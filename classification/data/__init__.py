"""Labelled images in their usual layouts. Listing and reading them does not import torch."""

from classification.data.dataset import DataSet
from classification.data.split import Split

__all__ = ["DataSet", "Split"]
