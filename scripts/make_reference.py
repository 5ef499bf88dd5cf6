"""Write the manual's reference pages from the docstrings and the commands' help.

The pages are committed, so that they can be read in the repository. With --check, only fail if one is out of date.
"""

import argparse
import inspect
import re
import sys
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import typer

import evohash
from evohash.cli.app import app_for
from evohash.hashers.base import Hasher

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- Written by `make reference`. Edit the docstrings or the commands' help, not this page. -->"
LINE_WIDTH = 80


def escaped(text: str) -> str:
    """Prose in which only `code` is markup, with links for the manual's pages."""

    def link(match: re.Match[str]) -> str:
        return f"[{match[1]}](../{match[1]})" if (ROOT / match[0]).exists() else match[0]

    parts = re.split(r"(`[^`]*`)", text)
    for place in range(0, len(parts), 2):
        plain = re.sub(r"[*\[\]]|\b_|_\b", r"\\\g<0>", parts[place]).replace("<", "&lt;")
        parts[place] = re.sub(r"docs/([\w/-]+\.md)", link, plain)
    return "".join(parts)


def entries(text: str) -> str:
    """A list from lines of "name: meaning", whose indented lines continue them."""
    items = []
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(text)):
        entry = " ".join(entry.split())
        named = re.fullmatch(r"([\w*]+(?:, [\w*]+)*) ?: (.*)", entry)
        items.append(f"- `{named[1]}`: {escaped(named[2])}" if named else f"- {escaped(entry)}")
    return "\n".join(items)


def paragraph(text: str) -> str:
    if text.lstrip().startswith(">>>"):
        return f"```pycon\n{textwrap.dedent(text)}\n```"
    # A section in NumPy's style, or in Google's.
    if section := re.fullmatch(r"(\w[\w ]*)(?:\n-{3,}|:(?=\n ))\n(.*)", text, re.DOTALL):
        title, body = section[1].replace("Args", "Parameters"), section[2]
        return f"**{title}**\n\n{paragraph(body) if '>>>' in body else entries(body)}"
    return f"```text\n{textwrap.dedent(text)}\n```" if text.startswith("    ") else escaped(text)


def prose(docstring: str | None) -> list[str]:
    return [paragraph(text) for text in re.split(r"\n{2,}", inspect.cleandoc(docstring or "")) if text]


def call(name: str, function: Any) -> str:
    """The signature without its types, wrapped to fit a page."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])
    text = f"{name}{bare}".replace("'", '"')  # as ruff formats it
    lines = textwrap.wrap(text, LINE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return "```py3\n" + "\n".join(lines) + "\n```"


def members(cls: type) -> list[str]:
    """The public methods that evohash defines, in the order of the source, and then the properties as one list."""
    own = (base for base in reversed(cls.__mro__) if base.__module__.startswith("evohash"))
    blocks, properties = [], []
    for name in dict.fromkeys(name for base in own for name in vars(base) if not name.startswith("_")):
        member = getattr(cls, name)
        if isinstance(member, property):
            properties.append(f"- `{name}`: {escaped(' '.join((inspect.getdoc(member) or '').split()))}")
        elif inspect.isroutine(member) and member.__module__.startswith("evohash"):
            blocks += [f"### {cls.__name__}.{name}", call(name, member), *prose(inspect.getdoc(member))]
    return blocks + [f"### Properties of {cls.__name__}", "\n".join(properties)] * bool(properties)


def python_page() -> list[str]:
    blocks = ["# Functions and classes", "All are in `evohash`. The [hashers](hashers.md) have their own page."]
    for name in sorted(evohash.__all__):
        thing = getattr(evohash, name)
        if inspect.isfunction(thing):
            blocks += [f"## {name}", call(name, thing), *prose(thing.__doc__)]
        elif inspect.isclass(thing) and not issubclass(thing, Hasher):
            constructor = [] if hasattr(thing, "open") else [call(name, thing)]
            blocks += [f"## {name}", *constructor, *prose(thing.__doc__), *members(thing)]
    return blocks


def name_of(option: Any) -> str:
    return option.metavar if option.param_type_name == "argument" else max(option.opts, key=len)


def option_row(option: Any) -> str:
    names = [] if option.param_type_name == "argument" else [*option.opts, *option.secondary_opts]
    written = f"{', '.join(names)} {option.metavar or ''}".strip()
    meaning = option.help or ""
    if option.required and names:
        meaning += " Required."
    elif isinstance(option.show_default, str):
        meaning += f" Default: {option.show_default}."
    elif option.show_default and option.default is not None and option.default is not False:
        meaning += f" Default: {option.default}."
    texts = (f"`{written}`", escaped(" ".join(meaning.split())))
    return "| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |"


def usage(name: str, command: Any) -> str:
    words = ["evohash", name]
    for option in command.params:
        if option.param_type_name == "argument":
            word = option.metavar + "..." * (option.nargs == -1)
            words.append(word if option.required else f"[{word}]")
        elif option.required:
            words += [min(option.opts, key=len), option.metavar]
    return f"`{' '.join(words)}`"


def option_tables(options: list[Any]) -> list[str]:
    panels: dict[str, list[str]] = {}
    for option in sorted(options, key=lambda option: option.rich_help_panel is not None):
        panels.setdefault(option.rich_help_panel or "Argument", []).append(option_row(option))
    return ["\n".join([f"| {panel} | Meaning |", "|---|---|", *rows]) for panel, rows in panels.items()]


def commands_page() -> list[str]:
    commands = typer.main.get_command(app_for()).commands  # type: ignore[attr-defined]
    options = {name: [one for one in command.params if not one.hidden] for name, command in commands.items()}
    uses = Counter(option_row(one) for own in options.values() for one in own)
    shared: dict[str, Any] = {}  # by name; of two meanings, the commoner
    for option in sorted((one for own in options.values() for one in own), key=lambda one: -uses[option_row(one)]):
        if uses[option_row(option)] > 1:
            shared.setdefault(name_of(option), option)
    shared_rows = set(map(option_row, shared.values()))

    rows = [f"| [`{name}`](#{name}) | {escaped(one.help.splitlines()[0])} |" for name, one in commands.items()]
    blocks = [
        "# Commands",
        "`evohash COMMAND --help` prints the same. See also [arguments, output and errors](command-output.md).",
        "\n".join(["| Command | What it does |", "|---|---|", *rows]),
        "## Shared arguments",
        "Each command below names those that it takes.",
        *option_tables(list(shared.values())),
    ]
    for name, command in commands.items():
        own = [one for one in options[name] if option_row(one) not in shared_rows]
        flags = [f"`{name_of(one)}`" for one in options[name] if one not in own and one.param_type_name == "option"]
        blocks += [f"## {name}", usage(name, command), *prose(command.help.partition("\n")[2]), *option_tables(own)]
        blocks += [f"[Shared](#shared-arguments): {', '.join(flags)}."] * bool(flags)
    return blocks


PAGES = {"python.md": python_page, "commands.md": commands_page}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    check = parser.parse_args().check
    for file_name, page in PAGES.items():
        path, text = ROOT / "docs" / "reference" / file_name, "\n\n".join([*page(), NOTICE]) + "\n"
        if not check:
            path.write_text(text, encoding="utf-8", newline="\n")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date. Run: make reference")
