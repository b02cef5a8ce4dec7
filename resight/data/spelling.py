"""Class names that are typed anew for each image or box, and so differ by accident."""

from collections.abc import Mapping


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each name in its commonest letter case: "Cat" is "cat". Short ones are symbols: "K" is not "k", nor "CO" "Co"."""
    keys = {name: name.casefold() if len(name) > 2 else name for name in counts}
    commonest = {keys[name]: name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: commonest[key] for name, key in keys.items()}
