"""A program written against a release keeps working. A release's record is never remade."""

import json
from pathlib import Path

import pytest
from promises.surface import command_surface, python_surface

import evohash

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("surface-*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def signature_breaks(before, now):
    """The parameters that would make some call fail or mean something else."""
    places = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(before):
        new_place, new_kind, new_default = places.pop(name, (None, None, None))
        keeps_kind = new_kind == kind or (new_kind == "POSITIONAL_OR_KEYWORD" and not kind.startswith("VAR"))
        if not keeps_kind or (kind in POSITIONAL and new_place != place) or default not in (None, new_default):
            yield name
    yield from (name for name, (_, kind, default) in places.items() if default is None and not kind.startswith("VAR"))


def test_the_comparison_notices_breaks():
    rows, k, flag = ["X", POSITIONAL[1], None], ["k", POSITIONAL[1], "10"], ["flag", "KEYWORD_ONLY", "False"]
    assert not list(signature_breaks([rows, k], [rows, k, flag]))
    assert list(signature_breaks([rows, k, flag], [rows, k])) == ["flag"]
    assert list(signature_breaks([rows, k], [k, rows])) == ["X", "k"]
    assert list(signature_breaks([rows, k], [rows, ["k", POSITIONAL[1], "5"]])) == ["k"]
    assert list(signature_breaks([rows], [rows, ["y", "KEYWORD_ONLY", None]])) == ["y"]


def test_released_names_and_signatures_stay(released):
    now = python_surface()
    assert set(released["python"]) <= set(now)
    assert set(released["methods"]) <= set(evohash.METHODS)
    called = {name: before for name, before in released["python"].items() if before is not None}
    breaks = {name: list(signature_breaks(before, now[name])) for name, before in called.items()}
    assert {name: found for name, found in breaks.items() if found} == {}


def test_released_commands_and_flags_stay(released):
    now = command_surface()
    for command, flags in released["commands"].items():
        for flag, before in flags.items():
            after = now[command][flag]
            assert after["required"] <= before["required"], (command, flag)
            assert after | {"required": before["required"]} == before, (command, flag)
        assert not [flag for flag, after in now[command].items() if after["required"] and flag not in flags]
