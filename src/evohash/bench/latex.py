"""The tables as LaTeX that needs no package, and fits a page of two columns."""

import re
from collections.abc import Iterator

from evohash.bench.tables import Table

# In points. The column and the page are a little narrower than those of article, IEEEtran, CVPR and ICML.
_COLUMN, _PAGE, _WIDEST_NAME = 225, 465, 150
_GAP = 3  # \tabcolsep
_EM = 8.5  # of Computer Modern at \footnotesize, which is wider than Times
_MOST_LINES = 45
_MOST_WAITING_FLOATS = 16
_CHARACTER_EMS = (
    dict.fromkeys(" .,:;!|'()[]ijlft", 0.39) | dict.fromkeys("0123456789-", 0.5) | dict.fromkeys("MW@", 1.03)
)
_CHARACTER_EMS |= dict.fromkeys("mw±+=%&#<>", 0.84)

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "±": r"$\pm$", "µ": r"$\mu$", "\n": " "}
    | {'"': r"\texttt{\char34}", "`": r"\texttt{\char18}"}
)


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))


def _width(text: str, is_bold: bool = False) -> float:
    ems = sum(_CHARACTER_EMS.get(sign, 0.56 if sign.isascii() and sign.islower() else 0.8) for sign in text)
    return ems * _EM * (1.16 if is_bold else 1)


def latex(tables: list[Table], caption: str, data: str) -> str:
    """Each table is labelled tab:DATA-KEY. One that is too wide or too long for a page is continued in others."""
    floats = [text for table in tables for text in _floats(table, caption, f"{data}-{table.key}")]
    # LaTeX gives up when too many floats wait for a place.
    breaks = ["\\clearpage\n" * (place % _MOST_WAITING_FLOATS == 0 < place) for place in range(len(floats))]
    return "\n".join(page_break + text for page_break, text in zip(breaks, floats, strict=True))


def _floats(table: Table, caption: str, name: str) -> Iterator[str]:
    widths = [
        max(
            _width(entries[column], (row, column) in table.best)
            for row, entries in enumerate([table.header, *table.rows], -1)
        )
        for column in range(len(table.header))
    ]
    first = min(widths[0], _WIDEST_NAME)
    column_groups = _groups([width + 2 * _GAP for width in widths[1:]], _PAGE - first - 2 * _GAP)
    row_groups = _groups(
        [-(-_width(entries[0]) // (0.7 * first)) if widths[0] > first else 1 for entries in table.rows], _MOST_LINES
    )
    label = "tab:" + "-".join(re.findall("[a-z0-9]+", name.lower()))
    parts = [(rows, [0, *(column + 1 for column in columns)]) for columns in column_groups for rows in row_groups]
    for number, (rows, columns) in enumerate(parts, 1):
        width = first + sum(widths[column] for column in columns[1:]) + 2 * _GAP * len(columns)
        kind = "table" if width <= _COLUMN else "table*"
        title = table.title + (f", part {number} of {len(parts)}" if len(parts) > 1 else "")
        # A caption is never broken inside a word, and a file's name may be one long word.
        words = " ".join(_breakable(word) for word in f"{title}. {caption}.".split())
        yield (
            f"\\begin{{{kind}}}\n\\centering\n\\caption{{\\protect\\raggedright {words}}}\n"
            f"\\label{{{label}{f'-part-{number}' * (number > 1)}}}\n"
            f"\\footnotesize\\setlength{{\\tabcolsep}}{{{_GAP}pt}}\n"
            f"{_tabular(table, rows, columns, widths[0] > first)}\\end{{{kind}}}\n"
        )


def _groups(sizes: list[float], room: float) -> list[list[int]]:
    """The places of `sizes`, in runs that each fit the room."""
    groups: list[list[int]] = [[]]
    for place, size in enumerate(sizes):
        if groups[-1] and sum(sizes[other] for other in groups[-1]) + size > room:
            groups.append([])
        groups[-1].append(place)
    return groups


def _breakable(word: str) -> str:
    return escaped(word) if len(word) <= 16 else r"\hspace{0pt}".join(map(escaped, re.findall(".{1,8}", word)))


def _tabular(table: Table, rows: list[int], columns: list[int], wraps_names: bool) -> str:
    def entry(text: str, row: int, column: int) -> str:
        if column == 0 and wraps_names:
            return r"\raggedright " + " ".join(map(_breakable, text.split()))
        text = re.sub("^-(?=[0-9])", "$-$", escaped(text)) if column else escaped(text)
        return f"\\textbf{{{text}}}" if (row, column) in table.best else text

    def line(entries: list[str], row: int) -> str:
        return " & ".join(entry(entries[column], row, column) for column in columns) + " \\\\\n"

    layout = (f"p{{{_WIDEST_NAME}pt}}" if wraps_names else "l") + "r" * (len(columns) - 1)
    body = "".join(line(table.rows[row], row) for row in rows)
    return (
        f"\\begin{{tabular}}{{{layout}}}\n\\hline\n{line(table.header, -1)}\\hline\n{body}\\hline\n\\end{{tabular}}\n"
    )
