"""Ids and codes as npy, CSV, Parquet or a Faiss index."""

import csv
import json
from pathlib import Path

from evohash.export.rows import ExportRows, hex_codes
from evohash.files.spreadsheet import as_text
from evohash.files.writing import stream_npy
from evohash.runtime.extras import require

_ROW_GROUP = 1 << 20


def write_npy(rows: ExportRows, path: Path) -> None:
    stream_npy(path, "|u1", (rows.n_rows, rows.width), (codes for _, codes in rows.blocks()))


def write_ids(rows: ExportRows, path: Path) -> None:
    """Integers as npy. Strings as a JSON list, since npy would pad each to the longest."""
    blocks = (ids for ids, _ in rows.blocks("Exporting ids"))
    if not rows.has_text_ids:
        stream_npy(path, "<i8", (rows.n_rows,), blocks)
        return
    with open(path, "w", encoding="ascii") as file:
        file.write("[")
        for number, ids in enumerate(blocks):
            file.write(("," if number else "") + json.dumps(ids.tolist(), indent=0)[1:-2])
        file.write("\n]\n")


def write_csv(rows: ExportRows, path: Path) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write("id,code\n")
        # Quotes keep a string id in one cell, whatever separator the reader expects.
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL if rows.has_text_ids else csv.QUOTE_NONE)
        for ids, codes in rows.blocks_for("a CSV file", allows_nul=False):
            writer.writerows(zip(map(as_text, ids) if rows.has_text_ids else ids, hex_codes(codes), strict=True))


def write_parquet(rows: ExportRows, path: Path) -> None:
    arrow, parquet = (require(module, "formats", "Writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    id_type, code_type = arrow.string() if rows.has_text_ids else arrow.int64(), arrow.binary(rows.width)
    schema = arrow.schema([("id", id_type), ("code", code_type)], metadata={"n_bits": str(rows.n_bits)})
    with open(path, "wb") as file, parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        group = schema.empty_table()
        for ids, codes in rows.blocks_for("Parquet"):
            column = arrow.Array.from_buffers(code_type, len(codes), [None, arrow.py_buffer(codes)])
            group = arrow.concat_tables([group, arrow.table([arrow.array(ids, id_type), column], schema=schema)])
            if len(group) >= _ROW_GROUP:
                writer.write_table(group, row_group_size=len(group))
                group = schema.empty_table()
        if len(group):
            writer.write_table(group)


def write_faiss(rows: ExportRows, path: Path) -> None:
    """Faiss has only int64 ids, so with string ids it answers with row numbers."""
    faiss = require("faiss", "faiss", "Writing a Faiss index")
    flat = faiss.IndexBinaryFlat(8 * rows.width)
    index = flat if rows.has_text_ids else faiss.IndexBinaryIDMap(flat)
    for ids, codes in rows.blocks():
        if rows.has_text_ids:
            index.add(codes)
        else:
            index.add_with_ids(codes, ids)
    path.write_bytes(faiss.serialize_index_binary(index))
