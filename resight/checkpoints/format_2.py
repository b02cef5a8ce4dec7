"""What releases 0.1.0 to 0.3.0 left out of their files, and so cannot be migrated as a file is read.

Their runs and models don't list the held-out images, so the two functions that chose them must never change.
Their int8 weights overflow on some CPUs, which shows only where the file is run.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

SHARE = 0.2
MAX_IMAGES = 1000


def by_stem(files: Sequence[str], has_objects: np.ndarray) -> np.ndarray:
    """[N] mask of the detection images to hold out. No seed, order or format changes it."""
    # Roboflow names its augmented copies of one photograph NAME.rf.HASH. They must stay on one side.
    stems = (re.sub(r"\.rf\.\w+$", "", Path(file).stem).casefold() for file in files)
    groups = np.unique([hashlib.sha256(os.fsencode(stem)).hexdigest() for stem in stems], return_inverse=True)[1]
    has_objects, share = np.bincount(groups, has_objects) > 0, min(SHARE, MAX_IMAGES / len(files))
    # Images with objects and without are drawn separately, so that both sides get objects.
    objects, background = np.flatnonzero(has_objects), np.flatnonzero(~has_objects)
    held = objects[: max(round(share * len(objects)), len(objects) > 1)]
    return np.isin(groups, np.append(held, background[: max(round(share * len(background)), not len(held))]))


def by_name(files: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """[N] mask of the classification images to hold out: a share of each class."""
    hashes = np.array([hashlib.sha1(os.fsencode(file.rpartition("/")[2])).digest() for file in files])
    order = np.lexsort((hashes, labels))
    held = np.zeros(len(files), bool)
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        held[members[: max(round(SHARE * len(members)), int(len(members) > 1))]] = True
    return held


def wide_weights(graph: Any, limit: int) -> list[Any]:
    """An ONNX graph's int8 tensors that exceed the limit, as weights of ±127 do."""
    weights = (tensor for tensor in graph.graph.initializer if tensor.name.endswith("/int8"))
    return [it for it in weights if np.abs(np.frombuffer(it.raw_data, np.int8)).max(initial=0) > limit]


def with_narrow_weights(graph: Any, limit: int) -> Any:
    """A copy with those weights halved, on a grid twice as coarse."""
    graph = deepcopy(graph)
    stored = {tensor.name: tensor for tensor in graph.graph.initializer}
    for weight in wide_weights(graph, limit):
        step = stored[weight.name.removesuffix("int8") + "step"]
        weight.raw_data = np.rint(np.frombuffer(weight.raw_data, np.int8) / 2).astype(np.int8).tobytes()
        step.raw_data = (2 * np.frombuffer(step.raw_data, "<f4")).tobytes()
    return graph
