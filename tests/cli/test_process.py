"""The command as a process: its start, its terminal, and the ways in which it is cut off."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import evohash
from evohash.cli import progress
from evohash.cli.app import COMMANDS, run
from evohash.learning.checkpoint import Checkpoint
from evohash.runtime.progress import reporting_to, task

MAIN = "from evohash.cli.app import main; main()"


def test_help_and_version_load_nothing_heavy():
    commands = [name for group in COMMANDS.values() for name in group]
    script = (
        "import sys; from evohash.cli.app import run\n"
        f"for line in [['--version'], ['--help'], *([name, '--help'] for name in {commands})]: assert run(line) == 0\n"
        "print(sorted({'numba', 'sklearn', 'scipy', 'numpy'} & set(sys.modules)))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").splitlines()
    assert lines[0] == f"evohash {evohash.__version__}" and lines[-1] == "[]"


def test_help_shows_no_value_beside_a_flag(capsys):
    for command in [[], *([name] for group in COMMANDS.values() for name in group)]:
        assert run([*command, "--help"]) == 0
        shown = capsys.readouterr().out
        assert "--help" in shown and "<bool>" not in shown


def test_a_closed_pipe_ends_the_command_in_silence(tmp_path, digits):
    hasher = evohash.make_hasher("lsh", n_bits=8, random_state=0).fit(digits[0][:50])
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(digits[0])
    command = [sys.executable, "-c", MAIN, "get", tmp_path / "db", *map(str, range(1500))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().split() == [b"id", b"vector"]
        process.stdout.close()
        assert process.stderr.read() == b""


def test_bars_nest_and_leave_the_terminal_clean(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "err", Console(file=screen, force_terminal=True, width=100))
    with reporting_to(progress.listener()), task("Reading [b]\x07.csv", 4) as advance:
        advance(1)
        with task("Inner", 0):
            pass
    shown = screen.getvalue()
    assert r"Reading [b]\x07.csv" in shown and "25%" in shown and "Inner" in shown
    assert shown.count("\x1b[?25l") == shown.count("\x1b[?25h") == 1  # the cursor is back


@pytest.mark.parametrize("command", ["fit", "build", "refit"])
def test_ctrl_c_keeps_the_finished_bits_and_the_same_command_resumes(tmp_path, monkeypatch, capsys, digits, command):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", digits[0][:200])
    learning = ["--method", "ece", "--bits", "5", "--param", "population_size=20", "--param", "n_generations=2"]
    if command == "refit":
        assert run(["build", "base.npy", "-o", "out", "--method", "lsh"]) == 0
    arguments = ["refit", "out", *learning] if command == "refit" else [command, "base.npy", "-o", "out", *learning]
    keep, kept = Checkpoint.keep, []

    def keep_and_interrupt(checkpoint, state):
        keep(checkpoint, state)
        kept.append(state)
        if len(kept) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "keep", keep_and_interrupt)
    assert run(arguments) == 130 and "the same command resumes" in capsys.readouterr().err
    assert command == "refit" or not os.path.exists("out")
    assert run(arguments) == 0 and len(kept) == 5 and not list(Path().rglob("*.checkpoint"))

    assert run(["fit", "base.npy", "-o", "straight", *learning]) == 0
    for model in ("out", "straight"):
        assert run(["encode", model, "base.npy", "-o", f"{model}.npy"]) == 0
    assert np.array_equal(np.load("out.npy"), np.load("straight.npy"))


@pytest.mark.parametrize("format", ["csv", "table"])
def test_output_is_utf_8_whatever_the_locale(tmp_path, digits, monkeypatch, format):
    hasher = evohash.make_hasher("lsh", n_bits=8, random_state=0).fit(digits[0][:50])
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(digits[0][:2], ids=["猫", "caf\udce9"])
    np.save(tmp_path / "query.npy", digits[0][:1])
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run(["search", str(db.path), str(tmp_path / "query.npy"), "--format", format]) == 0
    assert "猫" in stream.buffer.getvalue().decode("utf-8")


@pytest.mark.parametrize("line", ["fit ~nouser/q.npy -o out", "bench ~nouser/q.npy", "features ~nouser -o out.npy"])
def test_an_unknown_users_home_is_a_missing_file(tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    assert run(line.split()) == 1
    assert "nouser" in capsys.readouterr().err


def test_arguments_stay_text_and_patterns_still_name_input_files(tmp_path, monkeypatch, digits):
    """On Windows, where Typer would expand every argument that it takes from the process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRICE", "low")

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["evohash", *arguments])
        assert run() == 0

    ids = ["a[1].txt", "a1.txt", "~", "b", "c", "d", "e"]
    with evohash.Collection.create("db") as db:
        db.add(digits[0][:7], ids, fields={"p": ["", "", "", "$$$", "$$", "%PRICE%", "low"]})
    Path("a1.txt").touch()
    command("remove", "db", "a[1].txt", "~")
    command("remove", "db", "--where", "p=$$$")
    command("remove", "db", "--where", "p=%PRICE%")
    for number in range(2):
        np.save(f"part{number}.npy", digits[0][:3])
    command("build", "part*.npy", "-o", "parts", "--method", "lsh")
    with evohash.Collection.open("db") as db, evohash.Collection.open("parts") as parts:
        assert (list(db), len(parts)) == (["a1.txt", "c", "e"], 6)


def test_building_adding_and_searching_import_no_scikit_learn(tmp_path):
    (tmp_path / "rows.csv").write_text('id,embedding,day\na,"[1,2]",2024-01-02\nb,"[2,5]",2024-02-03\n')
    lines = [
        "build rows.csv -o db",
        "add db rows.csv --replace",
        "search db rows.csv --where day>2024-01-01 --show all",
        "inspect db",
        "export db -o rows.sql --vectors --show all",
    ]
    script = (
        "import sys; from evohash.cli.app import run\n"
        f"for line in {lines}: assert run(line.split()) == 0\n"
        "assert 'sklearn' not in sys.modules"
    )
    assert "2024-02-03" in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, encoding="utf-8")
