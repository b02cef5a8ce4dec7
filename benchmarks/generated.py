"""Large generated annotation and result files."""

from pathlib import Path

import numpy as np

from resight.files import write_json


def coco_files(folder: Path, images: int, objects: int, detections: int, classes: int) -> tuple[Path, Path]:
    """Annotations, and detections of which half lie near an object. They are written once."""
    truth, results = (folder / f"{kind}-{images}-{classes}.json" for kind in ("instances_val", "results"))
    if truth.exists():
        return truth, results
    rng = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        """[count, 6]: image, class, x, y, width, height"""
        ids = rng.integers(1, (images + 1, classes + 1), (count, 2))
        return np.hstack([ids, rng.uniform(20, 240, (count, 2)), np.exp(rng.uniform(2, 5.4, (count, 2)))]).round(2)

    boxes = draw(objects)
    near = boxes[rng.integers(objects, size=detections // 2)]
    near[:, 2:] *= rng.uniform(0.92, 1.08, (len(near), 4))
    found = np.vstack([near.round(2), draw(detections - len(near))])
    scored = zip(found.tolist(), rng.random(detections).round(4).tolist(), strict=True)
    write_json(results, [_entry(row) | {"score": score} for row, score in scored])
    content = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(1, images + 1)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, classes + 1)],
        "annotations": [
            _entry(row) | {"id": n, "area": row[4] * row[5], "iscrowd": int(n % 100 == 0)}
            for n, row in enumerate(boxes.tolist(), 1)
        ],
    }
    write_json(truth, content)
    return truth, results


def _entry(row: list[float]) -> dict[str, object]:
    return {"image_id": int(row[0]), "category_id": int(row[1]), "bbox": row[2:]}
