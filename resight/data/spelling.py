"""Class names that differ only by accident: in their letter case, or in how their accents are stored."""

import unicodedata
from collections.abc import Mapping


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each name in its commonest letter case: "Cat" is "cat". Short ones are symbols: "K" is not "k", nor "CO" "Co"."""
    keys = {name: name.casefold() if len(name) > 2 else name for name in counts}
    commonest = {keys[name]: name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: commonest[key] for name, key in keys.items()}


def class_name(name: str) -> str:
    """macOS stores accents as separate characters, and other systems don't."""
    return unicodedata.normalize("NFC", name)
