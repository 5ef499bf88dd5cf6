"""What a program can call or type. Run as a script, it prints the record of a release."""

import inspect
import json

import typer

import evohash
from evohash.cli.app import app


def _parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    """Those that evohash defines; scikit-learn answers for its own."""
    for name in dir(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        is_public = not name.startswith("_") or name in ("__len__", "__iter__", "__contains__", "__enter__")
        if is_public and owner.__module__.startswith("evohash") and not name.endswith("_request"):
            yield name, getattr(kind, name)


def python_surface():
    """Each dotted name, with its parameters if it is called."""
    surface = {}
    for name in evohash.__all__:
        value = getattr(evohash, name)
        is_called = callable(value) and not name.endswith("Collection")  # those come from `create` and `open`
        surface[name] = _parameters(value) if is_called else None
        for member, attribute in _members(value) if inspect.isclass(value) else ():
            surface[f"{name}.{member}"] = _parameters(attribute) if callable(attribute) else None
    return surface


def _described(parameter):
    return {
        "required": parameter.required,
        "default": None if parameter.default is None else str(parameter.default),
        "takes": "nothing" if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeats": parameter.multiple,
    }


def command_surface():
    """For each command, its flags in every spelling, and its arguments by number."""
    root, surface = typer.main.get_command(app), {}
    for name, command in {"": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        surface[name] = {str(number): _described(each) for number, each in enumerate(arguments)}
        surface[name] |= {flag: _described(each) for each in options for flag in each.opts + each.secondary_opts}
    return surface


if __name__ == "__main__":
    record = {"python": python_surface(), "commands": command_surface(), "methods": list(evohash.METHODS)}
    print(json.dumps(record))
