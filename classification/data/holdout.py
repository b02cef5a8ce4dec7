"""The part of a split that is held out for validation."""

from dataclasses import replace

from classification.data.split import Split
from resight.checkpoints.format_2 import by_name
from resight.data.holdout import NO_PRECEDENT, SHARE, Pool, Precedent, hold_out
from resight.data.recognition import Images, record
from resight.data.splits import HELD_OUT, Validated
from resight.errors import UserError
from resight.files import read_bytes


def divide(split: Split, precedent: Precedent = NO_PRECEDENT) -> tuple[Split, Split]:
    """(the rest, the held-out part). With a binding precedent, the part is empty where the data no longer has it."""
    pool = Pool(
        _images(split),
        read=split.image,
        strata=split.labels,
        classes=split.labels[:, None].tolist(),
        share=SHARE,
        as_in_format_2=lambda: by_name(split.files.tolist(), split.labels),
        digest=lambda mask: split.select(mask).digest,
    )
    held = hold_out(pool, precedent)
    if not precedent.binding and (not held.any() or len(split) == len(set(split.labels.tolist()))):
        raise UserError(f"{split.root}: no class has a second image to validate on. Add more images.")
    return split.select(~held), replace(split.select(held), name=HELD_OUT, problems=())


def validated_on(validation: Split, training: Split) -> Validated:
    recorded = record(_images(validation), _images(training)) if validation.name == HELD_OUT else ""
    return Validated(validation.name, validation.digest, recorded)


def _images(split: Split) -> Images:
    def content(index: int) -> bytes:
        return read_bytes(split.path(index)) if split.pixels is None else split.pixels[index].tobytes()

    # CIFAR's images are named `data_batch_1#7` or `data_batch_1.bin#7`.
    return Images([file.replace(".bin#", "#") for file in split.files.tolist()], content)
