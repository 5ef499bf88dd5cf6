"""What the name of a column or an array says about its contents."""

import re

from evohash.runtime.wording import listed

_ID = re.compile(r"(.*[ _.-])?(id|ids|uid|uuid|guid)|id[ _.-]\D+|identifier|key|pk|(doc|item|user|image|vector)id")
_CAMEL_ID = re.compile(r".*[a-z](Id|ID)")
_NAME = re.compile(r"name|word|token|url|(file|image)[ _-]?(name|path)?|path")
_INDEX = re.compile(r"unnamed: \d+|__index_level_\d+__|level_\d|index|idx|#|no\.?|nr\.?|row[ _-]?(id|no|num|number)?")
_LABEL = re.compile(r"(.*[ _./-])?(labels?|class|target|category|cluster)|classes|digit|species|gnd")
_VECTOR = re.compile(r"(.*[ _./-])?(embedding|emb|vector|vec)s?([\[{]\d+[]}]|\.values?|[_-](b64|base64|bytes|blob))?")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum)(:?\s*|:?\s[\s\d.,;]*)")
_NUMBERED = re.compile(r"(.*?)\d+(\D*)")


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(name.lower()) or _CAMEL_ID.fullmatch(name))


def is_row_name(name: str) -> bool:
    """A column that names its row if it holds text."""
    return bool(_NAME.fullmatch(name.lower()))


def is_index_name(name: str) -> bool:
    """The row numbers that pandas and R write beside the data."""
    return bool(_INDEX.fullmatch(name.lower()))


def names_rows(name: str) -> bool:
    return is_id_name(name) or is_row_name(name) or is_index_name(name)


def is_heading(name: str) -> bool:
    return names_rows(name) or is_label_name(name) or is_vector_name(name)


def is_label_name(name: str, has_x: bool = False) -> bool:
    """A "y" beside an "x" is a coordinate."""
    return bool(_LABEL.fullmatch(name.lower())) or (name.lower().rpartition("/")[2] == "y" and not has_x)


def is_vector_name(name: str) -> bool:
    return bool(_VECTOR.fullmatch(name.lower()))


def is_total(value: str) -> bool:
    """What a spreadsheet writes before the sums of its columns."""
    return bool(_TOTAL.fullmatch(value.strip().lower()))


def name_pattern(name: str) -> tuple[str, ...] | None:
    """What "f0" and "f17" have in common, or None for a name with no number."""
    found = _NUMBERED.fullmatch(name) if len(name) < 200 else None
    return found.groups() if found else None


def as_path(name: str) -> str:
    """One spelling for data[0].v, $.data.0.v and /data/0/v."""
    return ".".join(re.findall(r"[^./\[\]$]+", name.strip().lower()))


def find_column(names: list[str], wanted: str, option: str) -> int:
    """By name, then by path in any letter case, then by place, then by the end of a path."""
    place = {"first": "0", "last": "-1"}.get(wanted.strip().lower(), wanted.strip())
    is_place = re.fullmatch(r"-?\d{1,9}", place) and -len(names) <= int(place) < len(names)
    for spell in (str.strip, as_path):
        if (spelled := list(map(spell, names))).count(spell(wanted)) == 1:
            return spelled.index(spell(wanted))
    if is_place:
        return int(place) % len(names)
    ends = [f".{path}".replace(".0", "").endswith(f".{as_path(wanted)}") for path in spelled]
    if ends.count(True) == 1:
        return ends.index(True)
    named = f"{listed([name for name in names if name])}, or " if any(names) else ""
    raise ValueError(f"{option} {wanted} is not a column. Choose from: {named}a number from 0 to {len(names) - 1}.")


def select_columns(names: list[str], key: str) -> list[int]:
    """--key: names, places and ranges of places such as 1:129, with commas between them."""
    places: list[int] = []
    for part in [key] if key in names else key.split(","):
        if part not in names and (ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", part.strip())):
            places += range(len(names))[slice(*(int(end) if end else None for end in ends.groups()))]
        else:
            places.append(find_column(names, part, "--key"))
    return list(dict.fromkeys(places))
