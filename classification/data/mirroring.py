"""Whether a split's images may be mirrored in training."""

import numpy as np

from classification.data.split import Split
from resight.data import mirroring


def may_mirror(split: Split) -> bool:
    counts = np.bincount(split.labels)
    by_class = np.lexsort((np.random.default_rng(0).random(len(split)), split.labels))
    members = np.split(by_class, counts.cumsum()[:-1])
    chosen = np.concatenate([own[:quota] for own, quota in zip(members, mirroring.quotas(counts), strict=True)])
    pictures, _ = split.attempt(
        lambda index: mirroring.picture(mirroring.subject(split.image(index, mirroring.SEARCHED_SIDE))), chosen.tolist()
    )
    return mirroring.may_mirror(list(pictures.values()), split.labels[list(pictures)].tolist(), split.classes)
