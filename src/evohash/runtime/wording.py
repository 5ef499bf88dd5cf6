"""Notes, and the wording that messages and pages share."""

import warnings


def note(message: str) -> None:
    """Tell the user of a choice made for them. The command line prints warnings as notes."""
    warnings.warn(message, UserWarning, stacklevel=2)


def listed(names: list[str], most: int = 12) -> str:
    """Names for a message, with the middle of a long list left out."""
    return ", ".join(names if len(names) <= most else [*names[: most - 3], "...", *names[-2:]])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
