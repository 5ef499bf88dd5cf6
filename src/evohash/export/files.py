"""A collection's rows as npy, CSV, Parquet or a Faiss index."""

import csv
import json
from pathlib import Path
from typing import Any

from evohash.export.fields import Column, spelled
from evohash.export.rows import ExportRows, hex_codes, vector_texts
from evohash.files.spreadsheet import as_text
from evohash.files.writing import stream_npy
from evohash.runtime.extras import require

_ROW_GROUP, _ROW_GROUP_BYTES = 1 << 20, 1 << 27
_ARROW_TYPES = {"boolean": "bool", "integer": "int64", "float": "float64", "text": "string", "date": "date32"}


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
        # Quotes keep a text in one cell, whatever separator the reader expects.
        headings = rows.field_headings("a CSV file")
        has_text = rows.has_text_ids or headings
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL if has_text else csv.QUOTE_MINIMAL)
        file.write("id,code" + ",embedding" * rows.has_vectors + "," * bool(headings))
        writer.writerow(map(as_text, headings))
        for block in rows.blocks_for("a CSV file", allows_nul=False):
            cells = [list(map(as_text, block.ids)) if rows.has_text_ids else block.ids, hex_codes(block.codes)]
            if block.vectors is not None:
                cells.append(vector_texts(block.vectors))
            cells += [[as_text(spelled(value)) for value in values] for values in block.fields]
            writer.writerows(zip(*cells, strict=True))


def write_parquet(rows: ExportRows, path: Path) -> None:
    arrow, parquet = (require(module, "formats", "Writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    hasher = rows.state.hasher
    types = {"id": arrow.string() if rows.has_text_ids else arrow.int64(), "code": arrow.binary(rows.width)}
    if rows.has_vectors:
        types["embedding"] = arrow.list_(arrow.from_numpy_dtype(rows.state.vector_dtype), hasher.n_features_in_)
    field_columns = list(map(rows.fields.column, rows.fields.names))
    arrow_types = [_arrow_type(arrow, column) for column in field_columns]
    types |= zip(rows.field_headings("Parquet"), arrow_types, strict=True)
    schema = arrow.schema(types, metadata={"n_bits": str(rows.n_bits), "fingerprint": hasher.fingerprint_})
    with open(path, "wb") as file, parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        group = schema.empty_table()
        for block in rows.blocks_for("Parquet"):
            codes = arrow.Array.from_buffers(types["code"], len(block.codes), [None, arrow.py_buffer(block.codes)])
            columns = [arrow.array(block.ids, types["id"]), codes]
            if block.vectors is not None:
                columns.append(arrow.FixedSizeListArray.from_arrays(block.vectors.ravel(), type=types["embedding"]))
            for values, column, arrow_type in zip(block.fields, field_columns, arrow_types, strict=True):
                columns.append(arrow.array(list(map(column.typed, values)), arrow_type))
            group = arrow.concat_tables([group, arrow.table(columns, schema=schema)])
            if len(group) >= _ROW_GROUP or group.nbytes >= _ROW_GROUP_BYTES:
                writer.write_table(group, row_group_size=len(group))
                group = schema.empty_table()
        if len(group):
            writer.write_table(group)


def _arrow_type(arrow: Any, column: Column) -> Any:
    if column.type in _ARROW_TYPES:
        item = arrow.type_for_alias(_ARROW_TYPES[column.type])
    else:
        item = arrow.timestamp("us" if column.type == "stamp" else "ns", column.zone)
    return arrow.list_(item) if column.is_list else item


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
