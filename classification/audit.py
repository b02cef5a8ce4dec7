"""Checking a data set's labels against a classifier."""

from collections.abc import Sequence

import numpy as np

from classification.classes import positions
from classification.data import Split
from classification.evaluation import score
from classification.inference.classifier import Classifier
from resight.data.suspects import Audit, Suspect
from resight.errors import UserError, log
from resight.report.pictures import Picture, thumbnail

PICTURE_SIDE = 280


def audit(classifier: Classifier, splits: Sequence[Split]) -> Audit:
    """Of readable images. A suspect's score is the best other class's probability, over that plus its label's."""
    parts = _of_known_classes(splits, classifier.classes)
    places, rivals, scores = [(part, index) for part in parts for index in range(len(part))], [], []
    for part in parts:
        evaluation = score(classifier, part)
        best_other = np.arange(len(part)), (evaluation.guesses != part.labels[:, None]).argmax(1)
        other, own = evaluation.confidences[best_other].astype(float), np.exp(-evaluation.losses)
        rivals += evaluation.guesses[best_other].tolist()
        scores += (other / (other + own)).tolist()

    def describe(number: int) -> Suspect:
        part, index = places[number]
        label, rival = part.classes[part.labels[index]], part.classes[rivals[number]]
        return Suspect(str(part.path(index)), "wrong class", None, scores[number], label, rival)

    def picture(number: int, suspect: Suspect) -> Picture:
        part, index = places[number]
        image, detail = part.image(index, PICTURE_SIDE), f"{suspect.score:.2f} · {suspect.finding}"
        return Picture(thumbnail(image, PICTURE_SIDE), image.shape[:2], str(part.files[index]), detail)

    return Audit.of(np.array(scores), len(places), describe, picture)


def _of_known_classes(splits: Sequence[Split], classes: Sequence[str]) -> list[Split]:
    """Numbered as the model's classes. An image that is listed in several splits is kept in the first."""
    parts, unknown, seen = [], set[str](), set[str]()
    for split in splits:
        known, files = positions(split.classes, classes)[split.labels] >= 0, np.char.add(f"{split.root}/", split.files)
        unknown |= {split.classes[label] for label in np.unique(split.labels[~known])}
        if (chosen := known & np.array([file not in seen for file in files.tolist()], bool)).any():
            parts.append(split.select(chosen).numbered_as(classes, "the model"))
        seen.update(files.tolist())
    if not parts or len(classes) < 2:
        raise UserError(
            f"{splits[0].root}: has no readable image that the model could put in another of its classes "
            f"({', '.join(classes[:5])}). Give a --model that was trained on these classes."
        )
    if unknown:
        log.warning("The model doesn't know %s, so their labels are not checked.", ", ".join(sorted(unknown)))
    return parts
