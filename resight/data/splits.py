"""What a split's name says that it is for, and which split a model has not been trained on."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from resight.errors import UserError, log

WHOLE = "all"  # the split of a data set that has no splits
HOLDOUT = "-holdout"  # "train-holdout" names the part that is held out of "train"
HELD_OUT = "held-out"  # its name in classification data
ROLES = {
    "trainval": re.compile(r"trainval\d*k?"),
    "train": re.compile(r"train(ing)?(set)?\d*"),
    "val": re.compile(r"(val|valid|validation)(set)?\d*"),
    "test": re.compile(r"test(ing)?(set)?\d*"),
}


class Validated(NamedTuple):
    """The images that a model was validated on."""

    split: str
    digest: str
    record: str = ""
    """Of a hold-out: its images and those that were trained on. See `recognition`."""

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Validated | None":
        """From the description of a detector, or of a classifier or localizer."""
        if description.get("validated"):
            return cls(*description["validated"])
        if description.get("val_split"):
            return cls(description["val_split"], description.get("val_digest", ""), description.get("val_record", ""))
        return None

    def described(self) -> dict[str, str]:
        return {"val_split": self.split, "val_digest": self.digest, "val_record": self.record}

    @property
    def is_held_out(self) -> bool:
        return self.split == HELD_OUT or HOLDOUT in self.split


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...

    def __len__(self) -> int: ...


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """What a split is for: "val" for valid, val2017 or cars_validation, and so on."""
    words = re.findall(r"[a-z]+", re.sub(r"train[\W_]val", "trainval", name.casefold()))
    return next((role for word in reversed(words) for role, form in ROLES.items() if form.fullmatch(word)), None)


def is_split_name(name: str) -> bool:
    """Stricter than `role_of`, for folders that may be above the data set: "val2017" is one, "my_test_data" is not."""
    return any(form.fullmatch(name.casefold()) for form in ROLES.values())


def choose_unseen[Split: Named](
    data: Path,
    members: Sequence[Validated | None],
    find: Callable[[Validated], Split | None],
    default: Callable[[], Split],
) -> Split:
    """The images that an ensemble's members were validated on, if `find` finds them, or else the default split."""
    known = sorted({member[:2]: member for member in members if member}.values())
    if len(known) > 1:
        raise UserError(
            f"The models were validated on different images ({', '.join(member.split for member in known)}), "
            "so each may have been trained on another's. Give a --split that is new to all."
        )
    if not known:
        return default()
    (validated,), found = known, find(known[0])
    if found and (not validated.is_held_out or validated.digest in (found.digest, "")):
        return found
    if (other := default()).name != validated.split or not validated.is_held_out:
        return other
    if found and validated.record:
        log.info("The data has changed since training. Scoring the %d held-out images that it still has.", len(found))
        return found
    whole = other.name.removesuffix(HOLDOUT) if other.name != HELD_OUT else "with the name of a whole split"
    raise UserError(
        f"{data}: not the images from which training held a part out, so any of them may have been trained on. "
        f"If all are new to the model, give --split {whole}."
    )


def evenly_spaced(total: int, count: int) -> np.ndarray:
    """At most `count` of `total` indices."""
    return np.linspace(0, total - 1, min(count, total)).astype(int)
