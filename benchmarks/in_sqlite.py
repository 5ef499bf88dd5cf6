"""Our codes in sqlite-vec, beside its own: python benchmarks/in_sqlite.py"""

import os
import re
import tempfile
import time
from pathlib import Path

import apsw
import numpy as np
import onnxruntime
import sqlite_vec
from common import split_of
from database_tables import Table, row

import evohash
from evohash.export import sqlite
from evohash.export.sql import SHORTLIST

TABLES = [Table("glosses", "binary_quantize", 384), Table("glosses", "itq", 256), Table("glosses", "vectors", 0)]


def sqlite_peer(table: Table, database: apsw.Connection) -> dict[str, str]:
    """Laid out as an export is, and searched by the same statement."""
    if table.method == "vectors":
        columns, values = "embedding float[384] distance_metric=cosine", ":vector"
        query = "SELECT id FROM codes WHERE embedding MATCH :vector AND k = 10"
    else:
        columns, values = "code bit[384], +embedding blob", "vec_quantize_binary(:vector), :vector"
        query = sqlite.statements("codes", "cosine", has_vectors=True)["hamming"].sql
        query = re.sub(r"(?s)vec_bit.*codes_model.\n\)", f"vec_quantize_binary(:vector) AND k = {SHORTLIST}", query)
    with database:
        database.execute(f"CREATE VIRTUAL TABLE codes USING vec0(id integer primary key, {columns})")
        rows = ({"id": id, "vector": vector.tobytes()} for id, vector in enumerate(split_of(table.rows).base))
        database.executemany(f"INSERT INTO codes VALUES (:id, {values})", rows)
    return {"hamming": query}


def search(table: Table) -> None:
    """The time is from the vector to the 10 ids, with the ONNX encoder on one thread."""
    with tempfile.TemporaryDirectory() as folder:
        if table.is_ours:
            with evohash.Collection.create(Path(folder, "db"), table.hasher()) as db:
                db.add(split_of(table.rows).base)
                db.export(f"{folder}/codes.db", vectors=True)
                db.export(f"{folder}/encoder.onnx")
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            encoder = onnxruntime.InferenceSession(f"{folder}/encoder.onnx", options)
        database = apsw.Connection(f"{folder}/codes.db")
        database.enable_load_extension(True)
        database.load_extension(sqlite_vec.loadable_path())
        database.pragma("mmap_size", 2**30)
        listed = "SELECT name, sql FROM codes_statements"
        queries = dict(database.execute(listed)) if table.is_ours else sqlite_peer(table, database)
        cells: list[object] = []
        for name in ("hamming", "planes"):
            found, spent = [], []
            for vector in split_of(table.rows).queries if name in queries else ():
                start, given = time.perf_counter(), {"vector": vector.tobytes()}
                if table.is_ours:
                    _, code, (planes,), (fingerprint,) = encoder.run(None, {"vectors": vector[None]})
                    given |= {"code": code.tobytes(), "fingerprint": fingerprint}
                    given |= {f"plane{j}": plane.tobytes() for j, plane in enumerate(planes)}
                found.append([hit[0] for hit in database.execute(queries[name], given)])
                spent.append(time.perf_counter() - start)
            cells += [split_of(table.rows).recall(found), f"{1000 * np.median(spent):.1f}"] if found else ["", ""]
        database.close()
        row(table.name, *cells, f"{os.path.getsize(f'{folder}/codes.db') / 1e6:.1f}")


if __name__ == "__main__":
    row("table", "Hamming: recall", "ms", "planes: recall", "ms", "file MB")
    for table in TABLES:
        search(table)
