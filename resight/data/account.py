"""What became of everything that a data set holds: used, background, or left out and why."""

type Account = dict[str, dict[str, int]]
"""For "images" and "boxes", the counts by what became of them. Each image and each box is in one count."""

BY_CLASS_MAP = "left out by --class-map"


def describe(account: Account) -> list[str]:
    return [
        f"{unit.capitalize()}: {'; '.join(f'{count:,} {fate}' for fate, count in fates.items() if count) or 'none'}."
        for unit, fates in account.items()
    ]
