"""How many proposals and detections an image may have."""

from detection.data import Annotations
from detection.inference.detector import Detector
from detection.metrics.scoring import COCO_LIMIT, detection_limit

PROPOSALS_PER_DETECTION = 2


def fitted_to(detector: Detector, truth: Annotations) -> Detector:
    """With room for as many detections as these images need. No count is lowered."""
    if "max_detections" in detector.given:
        return detector
    limit = detection_limit(truth)
    raised = {name: count for name, count in counts_for(limit).items() if count > getattr(detector.options, name)}
    given = {name: count for name, count in raised.items() if name not in detector.given and not detector.options.tile}
    return detector.with_options(**given, max_detections=max(limit, detector.options.max_detections))


def counts_for(detections: int) -> dict[str, int]:
    """The proposals that it takes to find so many objects in one image, where that is more than COCO has."""
    if detections <= COCO_LIMIT:
        return {}
    return {"proposals": PROPOSALS_PER_DETECTION * detections, "candidates": 3 * PROPOSALS_PER_DETECTION * detections}
