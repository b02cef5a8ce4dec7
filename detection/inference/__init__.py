"""Testing: the paper's additions, as functions over the detector's four steps. Shapes are as in `detection.model`."""
