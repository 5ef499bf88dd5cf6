"""Keeping a user's text from becoming a formula when a spreadsheet opens a CSV file that we wrote."""

import re
from typing import Any

_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r\n])")


def as_text(value: Any) -> Any:
    """A string that would start a formula gets a leading apostrophe. Numbers pass unchanged."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_text(value: str) -> str:
    """The inverse of `as_text`."""
    return value[1:] if value.startswith("'") and _FORMULA.match(value) else value
