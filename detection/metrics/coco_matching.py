"""COCO's matching over objects of all sizes, as arrays. Reading it out of a scorer's records takes far longer."""

import numpy as np

from detection.data import Annotations, Predictions
from detection.data.annotations import to_xyxy
from detection.metrics.coco import fresh_ids
from detection.metrics.matching import overlaps
from detection.metrics.verdicts import Verdicts
from detection.metrics.voc import rank_in_image_and_class

IOUS = np.linspace(0.5, 0.95, 10)[:, None]


def coco_verdicts(truth: Annotations, predictions: Predictions, limit: int) -> Verdicts:
    """In score order, each takes its best free object; failing that, an ignored one. Any number can take a crowd."""
    found = predictions.take(
        np.lexsort((fresh_ids(truth)[predictions.images], -predictions.scores, predictions.labels))
    )
    ranks, stated = rank_in_image_and_class(found), truth.stated
    found, ranks = found.take(ranks < limit), ranks[ranks < limit]
    positives = ~(stated.crowd | stated.difficult) & (stated.areas >= 0)
    detections, objects, ious = _close_pairs(truth, found)
    # Detections of one rank never compete, so they take their turn together. Each one's best pair comes last.
    order = np.lexsort((objects, ious, positives[objects], detections, ranks[detections]))
    turns = np.split(order, np.flatnonzero(np.diff(ranks[detections[order]])) + 1) if len(order) else []
    true, ignored = np.zeros((2, len(IOUS), len(found)), bool)
    taken = np.zeros((len(IOUS), len(positives)), bool)
    for pairs in turns:
        offers = np.where((ious[pairs] >= IOUS) & ~taken[:, objects[pairs]], np.arange(len(pairs)), -1)
        choices = np.maximum.reduceat(offers, np.flatnonzero(np.diff(detections[pairs], prepend=-1)), axis=1)
        levels, chosen = np.nonzero(choices >= 0)[0], pairs[choices[choices >= 0]]
        taken[levels, objects[chosen]] = ~stated.crowd[objects[chosen]]
        true[levels, detections[chosen]] = positives[objects[chosen]]
        ignored[levels, detections[chosen]] = ~positives[objects[chosen]]
    return Verdicts(found.images, found.labels, true, ignored, positives)


def _close_pairs(truth: Annotations, found: Predictions) -> tuple[np.ndarray, ...]:
    """Detections, objects and IoUs, in the scorers' own arithmetic. With a crowd, the union is the detection."""
    stated, xywh, parts = truth.stated, found.xywh, [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows, candidates, rough in overlaps(truth, found):
        detections, objects = rows[rough > 0], candidates[rough > 0]
        own, other = xywh[detections], stated.xywh[objects]
        shared = (np.minimum(to_xyxy(own), to_xyxy(other))[:, 2:] - np.maximum(own, other)[:, :2]).clip(0).prod(1)
        area = own[:, 2:].prod(1)
        ious = shared / np.where(stated.crowd[objects], area, area + other[:, 2:].prod(1) - shared)
        close = ious >= IOUS[0]
        parts.append((detections[close], objects[close], ious[close]))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
