"""Kill a collection's writer, fail its writes and fill its disk; then check what the collection holds.

    python benchmarks/crash_safety.py [--kills 1000] [--every 1] [--small-disk FOLDER] [--start cells|plain|format-1]

After each fault the collection and its backup must open, verify and hold what was acknowledged (plus, at most, the
whole change in flight), and the collection must take a new change. Failing single writes needs strace. --small-disk
names an empty folder on a file system of a few megabytes, which is filled; without it, a limit on the size of files
stands in. The start "cells" has enough rows for a cell index, which every compaction builds again. "format-1" is a
collection of release 0.1, so that the fault meets its upgrade. Linux only.

    python benchmarks/crash_safety.py --shared SECONDS

Four processes each replace a document's chunks again and again, add rows, compact and refit, and are killed at random.
A fifth searches the documents. This runs without transactions and snapshots, and then with them.
"""

import argparse
import errno
import itertools
import os
import resource
import shutil
import signal
import struct
import subprocess
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

import evohash
from evohash import Collection
from evohash.search import vector_search

WRITING_CALLS = ("write", "pwrite64", "fsync", "fdatasync", "rename", "unlink", "ftruncate")
FAULTS = {
    "one write fails": "error=EIO:when={}",
    "all writes fail": "error=ENOSPC:when={}+",
    "killed at a write": "signal=KILL:when={}",
}
FORMAT_1 = Path(__file__).parents[1] / "tests/collection/format-1/integers"
POOL = np.random.default_rng(0).integers(256, size=(500, 6), dtype=np.uint8)
# How often each is drawn for a kill.
KINDS = {"add": 0.2, "update": 0.1, "remove": 0.1, "remove where": 0.1, "transaction": 0.15}
KINDS |= {"compact": 0.15, "refit": 0.1, "backup": 0.1}
FAILED, CHUNKS = 3, 5
INDEXED_ROWS = 2500  # their ids are below -9, and they are never removed

Rows = dict[int, tuple[list[float], dict]]


@dataclass(frozen=True)
class State:
    """By id, the vectors and fields of a folder's collection "db", and of its "backup"."""

    rows: Rows
    backup: Rows


@dataclass(frozen=True)
class Change:
    kind: str
    ids: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    steps: tuple["Change", ...] = ()

    @property
    def records(self) -> list[dict]:
        if self.kind == "update":
            return [{"group": number % 5, "seen": True, "title": f"seen {number}"} for number in self.numbers]
        return [{"group": number % 5, "title": f"row {number}"} for number in self.numbers]

    def apply(self, db: Collection) -> None:
        match self.kind:
            case "add":
                db.add(POOL[list(self.numbers)], self.ids, fields=self.records, replace=True)
            case "update":
                db.update(self.ids, self.records)
            case "remove":
                db.remove(self.ids)
            case "remove where":
                db.remove(where={"group": self.numbers[0]})
            case "transaction":
                with db.transaction():
                    for step in self.steps:
                        step.apply(db)
            case "backup":
                db.backup(db.path.with_name("backup"), force=True)
            case _:
                getattr(db, self.kind)()

    def after(self, state: State) -> State:
        for step in self.steps:
            state = step.after(state)
        rows, gone = dict(state.rows), self.ids * (self.kind != "update")
        for id in gone:
            rows.pop(id, None)
        for id, number, record in zip(self.ids, self.numbers, self.records, strict=False):
            if self.kind == "add":
                rows[id] = POOL[number].tolist(), record
            elif self.kind == "update":
                rows[id] = rows[id][0], rows[id][1] | record
        return State(rows, rows if self.kind == "backup" else state.backup)


def random_change(kind: str, state: State, rng: Generator) -> Change:
    if kind == "transaction":
        steps = []
        for step in ("remove where", "add", "update", "add"):
            steps.append(random_change(step, state, rng))
            state = steps[-1].after(state)
        return Change(kind, steps=tuple(steps))
    if kind == "remove where":
        if groups := [record["group"] for _, record in state.rows.values() if "group" in record]:
            group = int(rng.choice(groups))
            return Change(kind, tuple(id for id, row in state.rows.items() if row[1].get("group") == group), (group,))
        kind = "remove"
    if kind == "add":
        is_counted = rng.random() < 0.3
        ids = (max(state.rows) + 1 + np.arange(60) if is_counted else rng.choice(2000, 60, replace=False)).tolist()
    else:
        ids = [id for id in state.rows if kind in ("update", "remove") and id > -9 and rng.random() < 0.2]
    return Change(kind, tuple(ids), tuple(rng.integers(len(POOL), size=len(ids)).tolist()))


class Writer:
    """A forked process that opens the collection, waits for `go`, and acknowledges each change through a pipe."""

    def __init__(self, folder: Path, changes: list[Change], file_size_limit: int | None = None) -> None:
        (self._acks, ack), (go, self._go) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                db = Collection.open(folder / "db", writable=True, n_jobs=1)
                if file_size_limit is not None:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
                os.writev(ack, [b"."])  # not `write`, which is made to fail
                os.read(go, 1)
                for change in changes:
                    change.apply(db)
                    os.writev(ack, [b"."])
                status = 0
            except OSError:
                status = FAILED
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        os.close(ack)
        os.close(go)
        assert os.read(self._acks, 1), "The writer could not open the collection."

    def go(self) -> None:
        os.write(self._go, b".")

    def finish(self) -> tuple[int, int]:
        """The exit status, and the number of changes acknowledged."""
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert status in (0, FAILED, -signal.SIGKILL), "A fault must be raised as an OSError."
        with open(self._acks, "rb") as acks:
            os.close(self._go)
            return status, len(acks.read())


def rows_of(path: Path) -> Rows:
    with Collection.open(path, n_jobs=1) as db:
        db.verify()
        ids = list(db)
        vectors, records = db.get(ids), db.fields(ids)
        assert not db.search(vectors[:20], k=1, rank="hamming")[0].any(), "The codes are not this model's."
        assert not db.search(vectors[:20], k=1)[0].any(), "The cell index is not of these rows."
        if wanted := {id for id, record in zip(ids, records, strict=True) if record.get("group") == 0}:
            assert set(db.search(vectors[0], k=len(ids), where={"group": 0})[1][0]) == wanted, "A filter is wrong."
    return dict(zip(ids, zip(vectors.tolist(), records, strict=True), strict=True))


def check(folder: Path, start: State, changes: list[Change], acknowledged: int) -> State:
    """Returns what the folder holds."""
    if not (folder / "backup").exists():  # killed in the instant of the swap, as the manual describes
        [aside] = folder.glob("backup.replaced-*")
        aside.rename(folder / "backup")
    for left in [*folder.glob(".writing-*"), *folder.glob("backup.replaced-*")]:
        shutil.rmtree(left)
    found = State(rows_of(folder / "db"), rows_of(folder / "backup"))
    states = list(itertools.accumulate(changes, lambda state, change: change.after(state), initial=start))
    for state in states[acknowledged : acknowledged + 2]:
        if state == found and list(state.rows) == list(found.rows):
            return state
    raise AssertionError(f"{folder} holds neither the state before change {acknowledged} nor the one after it.")


def check_recovery(folder: Path) -> None:
    with Collection.open(folder / "db", writable=True, n_jobs=1) as db:
        db.compact()
        n_codes, scratch = len(list(db.path.glob("*.codes"))), [*db.path.glob(".writing-*"), *db.path.glob("*.job")]
        assert n_codes == db.info()["segments"] and not scratch, "Files were left."


def make_start(folder: Path, kind: str, rng: Generator) -> State:
    """But for "format-1", seven segments with removals, which the next add joins, and an older backup."""
    if kind == "format-1":
        for name in ("db", "backup"):
            shutil.copytree(FORMAT_1, folder / name)
        return State(rows_of(folder / "db"), rows_of(folder / "backup"))
    hasher = evohash.make_hasher("lsh", n_bits=24, random_state=0, n_jobs=1).fit(POOL)
    with Collection.create(folder / "db", hasher) as db:
        db.index_text("title")
        count = INDEXED_ROWS if kind == "cells" else 20
        db.add(POOL[np.arange(count) % len(POOL)], np.arange(-count, 0) - 9)
        assert kind != "cells" or list(db.path.glob("*.cells"))
        state = State(rows_of(db.path), {})
        for step in ["add", "backup", *["add"] * 6, "remove"]:
            change = random_change(step, state, rng)
            change.apply(db)
            state = change.after(state)
    return check(folder, state, [], 0)


def random_kills(start: Path, folder: Path, first: State, count: int, goes_on: bool, rng: Generator) -> Counter:
    """If it `goes_on`, each writer takes over from the killed one. If not, each makes the start's first change."""
    interrupted: Counter = Counter()
    durations: dict[str, float] = {}
    held, _ = first, fresh_copy(start, folder)
    while interrupted.total() < count:
        if not goes_on:
            held, _ = first, fresh_copy(start, folder)
        kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        changes = [random_change(kind, held, rng)]
        writer, begun = Writer(folder, changes), time.perf_counter()
        writer.go()
        if kind in durations:
            time.sleep(rng.uniform(0, 1.2 * durations[kind]))
            os.kill(writer.pid, signal.SIGKILL)
        _, acknowledged = writer.finish()
        if acknowledged:
            durations[kind] = time.perf_counter() - begun
        else:
            interrupted[changes[0].kind] += 1
            durations[kind] *= 1.05  # so that the kills keep reaching the end of a change
        held = check(folder, held, changes, acknowledged)
    check_recovery(folder)
    return interrupted


def run_traced(folder: Path, change: Change, *options: str) -> tuple[int, list[str]]:
    """The changes acknowledged, and the calls that strace saw."""
    writer = Writer(folder, [change])
    command = ["strace", "-p", str(writer.pid), "-e", f"trace={','.join(WRITING_CALLS)}", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        greeting = tracer.stderr.readline()
        writer.go()
        calls = [line.partition("(")[0] for line in tracer.stderr]
        acknowledged = writer.finish()[1]
    if "attached" not in greeting:
        raise SystemExit(f"strace may not trace here: {greeting}")
    return acknowledged, [call for call in calls if call in WRITING_CALLS]


def failing_writes(start: Path, folder: Path, held: State, changes: list[Change], every: int) -> Counter:
    cases = []
    for change in changes:
        calls = Counter(run_traced(fresh_copy(start, folder), change)[1])
        cases += [(change, call, n + 1, fault) for call in calls for n in range(calls[call]) for fault in FAULTS]
    outcomes: Counter = Counter()
    for change, call, number, fault in cases[::every]:
        injection = f"inject={call}:{FAULTS[fault].format(number)}"
        acknowledged, _ = run_traced(fresh_copy(start, folder), change, "-e", injection)
        check(folder, held, [change], acknowledged)
        check_recovery(folder)
        outcomes[fault] += 1
        outcomes["not acknowledged"] += not acknowledged
    return outcomes


def full_disk(start: Path, folder: Path, held: State, changes: list[Change], is_small: bool, every: int) -> Counter:
    """Leaves a page more room each time, until the change succeeds."""
    refused: Counter = Counter()
    filler = folder.with_name("filler")
    for change in changes:
        for room in itertools.count(0, 4096 * every):
            fresh_copy(start, folder)
            if is_small:
                fill(filler, room)
            writer = Writer(folder, [change], None if is_small else room)
            writer.go()
            acknowledged = writer.finish()[1]
            check(folder, held, [change], acknowledged)
            filler.unlink(missing_ok=True)
            check_recovery(folder)
            if acknowledged:
                break
            refused[change.kind] += 1
    return refused


def write_forever(path: Path, document: int, life: int, is_atomic: bool, acks: int) -> None:
    rng = np.random.default_rng(life)
    with Collection.open(path, writable=True, n_jobs=1) as db:
        for step in itertools.count(life << 20):
            with db.transaction() if is_atomic else nullcontext():
                db.remove(where={"document": document})
                db.add(POOL[step % 400 :][:CHUNKS], fields={"document": document, "edition": step})
            [id] = db.add(POOL[step % 400], fields={"step": step})
            os.write(acks, struct.pack("2q", step, id))
            if (luck := rng.random()) < 0.03:
                db.compact() if luck < 0.025 else db.refit()


def shared(folder: Path, seconds: float, is_atomic: bool, rng: Generator) -> Counter:
    def start(document: int) -> int:
        tally["writers"] += 1
        if not (pid := os.fork()):
            try:
                write_forever(db.path, document, tally["writers"], is_atomic, acks.fileno())
            finally:
                traceback.print_exc()
                os._exit(1)
        return pid

    def kill(pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL, "A writer failed."

    tally: Counter = Counter()
    with Collection.open(folder / "db", writable=True, n_jobs=1) as db, open(folder / "acks", "ab") as acks:
        db.add(POOL[: 4 * CHUNKS], fields={"document": np.arange(4).repeat(CHUNKS), "edition": 0, "step": None})
        writers, end = [start(document) for document in range(4)], time.monotonic() + seconds
        try:
            while time.monotonic() < end:
                with db.snapshot() if is_atomic else nullcontext(db) as view:
                    [ids] = view.search(POOL[0], where={"document": (document := int(rng.integers(4)))})[1]
                    time.sleep(0.005)
                    try:
                        editions = {record["edition"] for record in view.fields(ids)}
                        tally["whole" if len(ids) == CHUNKS and len(editions) == 1 else "empty or mixed"] += 1
                    except KeyError:
                        tally["fields gone"] += 1
                if rng.random() < 0.02:
                    kill(writers.pop(document))
                    writers.insert(document, start(document))
        finally:
            for pid in writers:
                kill(pid)
        rows, told = db.select({"step": {"$exists": True}}), np.fromfile(acks.name, np.int64).reshape(-1, 2).tolist()
        ids = {row["step"]: row["id"] for row in rows}
        assert len(ids) == len(rows) and len(set(db)) == len(db), "A row is there twice."
        assert all(ids.get(step) == id for step, id in told), "A row was lost."
        assert np.array_equal(db.get(list(ids.values())), POOL[np.array(list(ids), int) % 400]), "A vector is wrong."
        assert not (is_atomic and tally.keys() - {"whole", "writers"}), f"A search saw no whole commit: {tally}"
        db.verify()
    check_recovery(folder)
    return tally + Counter({"rows acknowledged": len(told)})


def fill(filler: Path, room: int) -> None:
    with open(filler, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(file.tell() - room)


def fresh_copy(start: Path, folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return shutil.copytree(start, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--every", type=int, default=1, help="try only every n-th failure")
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--start", choices=["cells", "plain", "format-1"], default="cells")
    parser.add_argument("--shared", type=float, metavar="SECONDS")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    vector_search.CELLS_FROM_ROWS = INDEXED_ROWS
    warnings.simplefilter("ignore", UserWarning)
    if options.small_disk and shutil.disk_usage(options.small_disk).total > 2**26:
        parser.error("--small-disk will be filled, so its file system may hold at most 64 MB.")
    with tempfile.TemporaryDirectory() as scratch:
        start, folder = Path(scratch, "start"), Path(scratch, "work")
        held = make_start(start, options.start, rng)
        changes = [random_change(kind, held, rng) for kind in KINDS]
        with Collection.open(fresh_copy(start, folder) / "db", writable=True, n_jobs=1) as db:
            db.refit()  # the writers inherit what it has imported and compiled
        if options.shared:
            for name, is_atomic in (("separate commits", False), ("transactions and snapshots", True)):
                print(f"{name}:", dict(shared(fresh_copy(start, folder), options.shared, is_atomic, rng)), flush=True)
            return
        kills = random_kills(start, folder, held, options.kills, options.start != "format-1", rng)
        print("kills survived:", dict(kills), flush=True)
        on_disk = options.small_disk / "work" if options.small_disk else folder
        refused = full_disk(start, on_disk, held, changes, bool(options.small_disk), options.every)
        print("full disks survived:", dict(refused), flush=True)
        if shutil.which("strace"):
            print("failed writes survived:", dict(failing_writes(start, folder, held, changes, options.every)))
        else:
            print("failed writes: not tried, strace is not installed")


if __name__ == "__main__":
    main()
