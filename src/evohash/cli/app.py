"""The `evohash` command: its list of commands, and how a run ends."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup

from evohash import __version__
from evohash.cli import options, output, progress
from evohash.runtime.extras import MissingExtraError
from evohash.runtime.progress import reporting_to

# Heading in --help, then command and its module.
COMMANDS = {
    "Start here": {"demo": "demo", "build": "build", "search": "search"},
    "Models and codes": {"fit": "training", "encode": "encode", "inspect": "inspect", "features": "pictures"},
    "Collections": {
        "add": "change",
        "remove": "change",
        "select": "select",
        "get": "reading",
        "duplicates": "reading",
        "neighbors": "neighbors",
        "refit": "training",
        "compact": "change",
        "compress": "compress",
        "verify": "reading",
        "backup": "reading",
        "export": "export",
        "warm": "warm",
    },
    "Comparing methods": {"reproduce": "reproduce", "bench": "bench"},
}
_OUTPUTS = ("output", "folder", "html", "draw")


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer would show `<bool>` beside a flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed, rest = self.make_parser(ctx).parse_args(list(args))[0], super().parse_args(ctx, args)
        for name, hint in get_type_hints(self.callback).items():
            if hint in (Path, Path | None) and ctx.params[name] is not None:
                ctx.params[name] = options.one_path(typed[name], is_output=name in _OUTPUTS)
        return rest


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"evohash {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Find the nearest neighbours of vectors and pictures, and learn short binary codes for them."""


def app_for(command: str | None = None) -> typer.Typer:
    """With this command alone, if it is one, since setting up the others takes time."""
    app = typer.Typer(
        cls=_Group,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    known = [(heading, name, module) for heading, modules in COMMANDS.items() for name, module in modules.items()]
    for heading, name, module in [each for each in known if each[1] == command] or known:
        function = getattr(import_module(f"evohash.cli.{module}"), name)
        app.command(name, cls=_Command, rich_help_panel=heading)(function)
    return app


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is a message, never a traceback."""
    output.write_any_text()
    app = app_for(*(sys.argv[1:] if arguments is None else arguments)[:1])
    try:
        with warnings.catch_warnings(), reporting_to(progress.listener(is_own_process=arguments is None)):
            warnings.showwarning = lambda message, *_, **__: output.note(str(message))
            warnings.filterwarnings("ignore", module=r"PIL\.")  # damaged metadata, and sizes that we judge ourselves
            app(arguments, prog_name="evohash", windows_expand_args=False)  # ids and filters are not patterns
    except SystemExit as exit:
        return int(exit.code or 0)
    except (ValueError, OSError, MissingExtraError, MemoryError) as error:
        if os.environ.get("EVOHASH_TRACEBACK"):
            raise
        output.say(_describe(error), label="Error", style="bold red")
        return 1
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error).replace("Pass force=True", "Add --force")


def main() -> None:
    # A job that is told to stop cleans up and keeps its checkpoint, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(ImportError, ValueError, OSError):  # each mapped shard holds a file open
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # Importing scikit-learn and Numba makes many lasting objects. Tracing them again and again, and once more
    # on the way out, is a good part of a short command.
    gc.set_threshold(250_000)
    status = run()
    gc.freeze()
    sys.exit(status)
