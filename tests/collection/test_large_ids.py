"""Ids are exact over all 64 bits, also in collections whose index release 0.1 broke by rounding them.

Release 0.1 made each folder of format-1/rounded-ids.zip from 8-bit LSH by the steps below, which are never run again.
"""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from evohash import Collection
from evohash.cli.app import run

ROWS = np.arange(60)[:, None] ** 2 * np.array([3, 7, 11, 17, 29, 43]) % 251
A = 1790000000000000003  # as a float it is A - 3
HISTORIES = {
    "stays-listed": [("add", [A, A - 2, A - 1]), ("remove", A)],
    "names-another-row": [("add", [A, A - 2, A - 1]), ("remove", A), ("compact",)],
    "names-no-row": [("add", [A - 1, A - 2, A]), ("remove", A), ("compact",)],
    "names-a-later-row": [("add", [A, A - 1]), ("remove", [A, A - 1]), ("compact",), ("add", [9, 8, 7])],
    "neighbour-unlisted": [("add", [A, A - 3, A - 1]), ("remove", A)],
    "negative-compacted": [("add", [5, -A, 3 - A, -(2**63), 1 - 2**63]), ("remove", [-A, 1 - 2**63]), ("compact",)],
    "added-twice": [("add", [A, A - 3, A - 1]), ("remove", A), ("add", [A - 3, 4])],
    "added-twice-compacted": [("add", [A, A - 3, A - 1]), ("remove", A), ("add", [A - 3, 4]), ("compact",)],
    "added-twice-removed": [("add", [A, A - 3, A - 1]), ("remove", A), ("add", [A - 3, 4]), ("remove", A - 3)],
    "counted-then-replaced": [("add", [A - 3, A - 2, A]), ("add", [A - 3]), ("remove", A), ("compact",)],
    # The second removal of A deletes the row of 6, which is lost.
    "wrong-row-removed": [("add", [A, 6, 5, 4]), ("remove", A), ("compact",), ("remove", A), ("compact",), ("lost", 6)],
}


def expected_after(history):
    rows, unused = {}, iter(ROWS)
    for step, *ids in history:
        for id in np.ravel(ids).tolist():
            rows.pop(id, None)
            if step == "add":
                rows[id] = next(unused)
    return rows


def check_holds(db, rows, ever):
    assert (len(db), list(db)) == (len(rows), list(rows))
    assert db.get(list(rows)).tolist() == [row.tolist() for row in rows.values()]
    assert sorted(db.search(ROWS[:1], k=99)[1][0].tolist()) == sorted(rows)
    for id in ever:
        assert (id in db) == (id in rows)
        assert db.search(ROWS[:1], among=[id])[1][0].tolist() == [id] * (id in rows)
        for call in () if id in rows else (db.get, db.remove):
            with pytest.raises(KeyError):
                call(id)


@pytest.mark.parametrize("first", ["compact", "replace", "remove"])
@pytest.mark.parametrize("name", HISTORIES)
def test_a_collection_with_a_rounded_index_answers_rightly_and_compact_mends_it(tmp_path, name, first):
    with zipfile.ZipFile(Path(__file__).with_name("format-1") / "rounded-ids.zip") as archive:
        archive.extractall(tmp_path, [each for each in archive.namelist() if each.startswith(f"{name}/")])
    rows = expected_after(HISTORIES[name])
    ever = sorted({id for _, *ids in HISTORIES[name] for id in np.ravel(ids).tolist()})
    with Collection.open(tmp_path / name, writable=True) as db:
        with pytest.raises(ValueError, match=r"index of ids\. No rows are lost, and compact"):
            db.verify()
        check_holds(db, rows, ever)
        db.backup(tmp_path / "copy")
        with Collection.open(tmp_path / "copy", writable=True) as copy:
            check_holds(copy, rows, ever)
        for id, row in zip(ever, ROWS[40:], strict=False) if first != "compact" else ():
            if rows.pop(id, None) is not None and first == "remove":
                db.remove(id)
            if first == "replace":
                db.add(row[None], [id], replace=True)
                rows[id] = row
            check_holds(db, rows, ever)
        db.compact()
        db.verify()
        check_holds(db, rows, ever)


IDS = [A, A - 2, A - 3, 2**63 - 1, -(2**63), 1 - 2**63, 2**53 + 1, -5]


def test_removing_a_large_id_touches_no_other(db, digits):
    db.add(digits[0][:8], ids=IDS)
    for count, id in enumerate(IDS, 1):
        db.remove(id)
        db.verify()
        db.compact()
        assert id not in db
        assert np.array_equal(db.get(IDS[count:]), digits[0][count:8])


def test_the_counter_reaches_the_highest_id(db, digits):
    db.add(digits[0][:1], ids=[2**63 - 3])
    assert db.add(digits[0][1:3]) == range(2**63 - 2, 2**63)
    db.remove(2**63 - 2)
    db.compact()
    assert db.search(digits[0][[0, 2]], k=1)[1].ravel().tolist() == list(db) == [2**63 - 3, 2**63 - 1]


def test_commands_and_exports_keep_every_digit(db, digits, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.add(digits[0][:8], ids=IDS)
    np.save("queries.npy", digits[0][:8])
    for name in ("codes.npy", "codes.csv"):
        db.export(name)
    db.close()
    assert np.load("codes.npy.ids.npy").tolist() == IDS
    assert [int(row["id"]) for row in csv.DictReader(io.StringIO(Path("codes.csv").read_text()))] == IDS
    Path("ids.txt").write_text("\n".join(map(str, IDS)))
    for command in (
        ["search", "db", "queries.npy", "-k", "1", "--among", "ids.txt"],
        ["get", "db", "--ids", "ids.txt"],
    ):
        assert run([*command, "--format", "json"]) == 0
        assert [row["id"] for row in json.loads(capsys.readouterr().out)] == IDS
    assert run(["remove", "db", "1.790000000000000000e+18"]) == 1
    assert run(["remove", "db", "--", str(A), "-5.0"]) == 0
    with Collection.open("db") as reader:
        assert list(reader) == IDS[1:-1]


@pytest.mark.parametrize("arguments", [["table.csv"], ["rows.npy", "--ids", "ids.txt"]])
def test_ids_from_files_keep_every_digit_in_every_output(arguments, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS[:8])
    Path("ids.txt").write_text("\n".join(map(str, IDS)))
    lines = [",".join(map(str, [id, *row])) for id, row in zip(IDS, ROWS.tolist(), strict=False)]
    Path("table.csv").write_text("\n".join(["id,a,b,c,d,e,f", *lines]))
    assert run(["build", *arguments, "-o", "db", "--method", "lsh"]) == 0
    with Collection.open("db") as db:
        assert list(db) == IDS
    for format in ("table", "csv"):
        assert run(["search", "db", "rows.npy", "-k", "1", "--format", format]) == 0
        assert capsys.readouterr().out.replace(",", " ").split()[6::4] == list(map(str, IDS))
