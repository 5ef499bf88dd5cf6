"""Kill a collection's writer, fail its writes and fill its disk; then check what the collection holds.

    python benchmarks/crash_safety.py [--kills 200] [--every 1] [--small-disk FOLDER] [--cells]

After each fault the collection must open, verify, hold what was acknowledged (plus, at most, the whole change in
flight) and take a new change. Failing single writes needs strace. --small-disk names an empty folder on a file
system of a few megabytes, which is filled; without it, a limit on the size of files stands in. --cells adds enough
rows for a cell index, which every compaction then builds again. Linux only.
"""

import argparse
import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import evohash
from evohash import Collection
from evohash.collection.storage import sides

WRITING_CALLS = ("write", "pwrite64", "fsync", "fdatasync", "rename", "unlink", "ftruncate")
FAULTS = {
    "one write fails": "error=EIO:when={}",
    "all writes fail": "error=ENOSPC:when={}+",
    "killed at a write": "signal=KILL:when={}",
}
POOL = np.random.default_rng(0).integers(256, size=(500, 16), dtype=np.uint8)
FAILED = 3
INDEXED_ROWS = 4000  # their ids are negative, and they are never removed


@dataclass(frozen=True)
class Change:
    kind: str
    ids: tuple[int, ...] = ()
    rows: tuple[int, ...] = ()

    def apply(self, db: Collection) -> None:
        if self.kind == "add":
            db.add(POOL[list(self.rows)], self.ids, replace=True)
        elif self.kind == "remove":
            db.remove(self.ids)
        else:
            getattr(db, self.kind)()

    def after(self, held: dict[int, int]) -> dict[int, int]:
        kept = {id: row for id, row in held.items() if id not in self.ids}
        return kept | dict(zip(self.ids, self.rows, strict=False))


def random_change(kind: str, held: dict[int, int], rng: np.random.Generator) -> Change:
    if kind == "add":
        ids = rng.choice(2000, 60, replace=False) if rng.random() < 0.7 else max(held, default=0) + 1 + np.arange(60)
        return Change(kind, tuple(ids.tolist()), tuple(rng.integers(len(POOL), size=60).tolist()))
    return Change(kind, tuple(id for id in held if kind == "remove" and id >= 0 and rng.random() < 0.2))


class Writer:
    """A forked process that opens the collection, waits for `go`, and acknowledges each change through a pipe."""

    def __init__(self, folder: Path, changes: list[Change], file_size_limit: int | None = None) -> None:
        (self._acks, ack), (go, self._go) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                db = Collection.open(folder, writable=True, n_jobs=1)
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


def check(folder: Path, held: dict[int, int], changes: list[Change], acknowledged: int) -> dict[int, int]:
    """Returns what the collection holds."""
    states = list(itertools.accumulate(changes, lambda state, change: change.after(state), initial=held))
    with Collection.open(folder, n_jobs=1) as db:
        db.verify()
        ids = list(db)
        vectors = db.get(ids)
        assert not db.search(vectors[:20], k=1, rank="hamming")[0].any(), "The codes are not this model's."
        assert not db.search(vectors[:20], k=1)[0].any(), "The cell index is not of these rows."
    for state in states[acknowledged : acknowledged + 2]:
        if ids == list(state) and np.array_equal(vectors, POOL[list(state.values())]):
            return state
    raise AssertionError(f"{folder} holds neither the state before change {acknowledged} nor the one after it.")


def check_recovery(folder: Path) -> None:
    with Collection.open(folder, writable=True, n_jobs=1) as db:
        db.compact()
        assert len(list(folder.glob("*.codes"))) <= 1 and not list(folder.glob(".writing-*")), "Files were left."


def make_start(folder: Path, rng: np.random.Generator, n_indexed: int) -> dict[int, int]:
    """Seven segments with removals: the next add joins them."""
    held = {id: id % len(POOL) for id in range(-n_indexed, 0)}
    with Collection.create(folder, evohash.make_hasher("lsh", n_bits=24, random_state=0, n_jobs=1).fit(POOL)) as db:
        if held:
            Change("add", tuple(held), tuple(held.values())).apply(db)
            assert list(folder.glob("*.cells"))
        for kind in [*["add"] * 7, "remove"]:
            change = random_change(kind, held, rng)
            change.apply(db)
            held = change.after(held)
    return check(folder, held, [], 0)


def random_kills(folder: Path, held: dict[int, int], count: int, rng: np.random.Generator) -> Counter:
    interrupted: Counter = Counter()
    duration = None
    while interrupted.total() < count:
        changes, state = [], held
        for kind in rng.choice(["add", "remove", "compact"], 6, p=[0.45, 0.3, 0.25]):
            changes.append(random_change(str(kind), state, rng))
            state = changes[-1].after(state)
        writer, start = Writer(folder, changes), time.perf_counter()
        writer.go()
        if duration is not None:
            time.sleep(rng.uniform(0, duration))
            os.kill(writer.pid, signal.SIGKILL)
        _, acknowledged = writer.finish()
        if acknowledged < len(changes):
            interrupted[changes[acknowledged].kind] += 1
        else:
            duration = min(time.perf_counter() - start, duration or np.inf)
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


def failing_writes(start: Path, folder: Path, held: dict[int, int], changes: list[Change], every: int) -> Counter:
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


def full_disk(
    start: Path, folder: Path, held: dict[int, int], changes: list[Change], is_small: bool, every: int
) -> Counter:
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
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, help="try only every n-th failure")
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--cells", action="store_true")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    sides.CELLS_FROM_ROWS = INDEXED_ROWS
    if options.small_disk and shutil.disk_usage(options.small_disk).total > 2**26:
        parser.error("--small-disk will be filled, so its file system may hold at most 64 MB.")
    with tempfile.TemporaryDirectory() as scratch:
        start, folder = Path(scratch, "start"), Path(scratch, "db")
        held = make_start(start, rng, INDEXED_ROWS * options.cells)
        changes = [random_change(kind, held, rng) for kind in ("add", "remove", "compact", "refit")]
        print("kills survived:", dict(random_kills(fresh_copy(start, folder), held, options.kills, rng)))
        on_disk = options.small_disk / "db" if options.small_disk else folder
        refused = full_disk(start, on_disk, held, changes, bool(options.small_disk), options.every)
        print("full disks survived:", dict(refused))
        if shutil.which("strace"):
            print("failed writes survived:", dict(failing_writes(start, folder, held, changes, options.every)))
        else:
            print("failed writes: not tried, strace is not installed")


if __name__ == "__main__":
    main()
