"""A collection's rows as npy, CSV, Parquet or a Faiss index."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from evohash.export.fields import Column, spelled
from evohash.export.rows import ExportRows, hex_codes, vector_texts
from evohash.files.spreadsheet import as_text
from evohash.files.writing import stream_npy
from evohash.runtime.extras import require

_ROW_GROUP, _ROW_GROUP_BYTES = 1 << 20, 1 << 27
_ARROW_TYPES = {"boolean": "bool", "integer": "int64", "float": "float64", "text": "string", "date": "date32"}


def write_npy(rows: ExportRows, path: Path) -> None:
    dtype, width = (np.uint8, rows.width) if rows.has_codes else (rows.state.vector_dtype, rows.n_dimensions)
    blocks: Any = (block.codes if rows.has_codes else block.vectors for block in rows.blocks())
    stream_npy(path, dtype, (rows.n_rows, width), blocks)


def write_ids(rows: ExportRows, path: Path) -> None:
    """Integers as npy. Strings as a JSON list, since npy would pad each to the longest."""
    blocks = (segment.ids[live] for segment, live, _ in rows.state.live_rows())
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
        # Quotes keep a text in one column, whatever separator the reader expects.
        headings = rows.field_headings("a CSV file")
        has_text = rows.has_text_ids or headings
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL if has_text else csv.QUOTE_MINIMAL)
        file.write("id" + ",code" * rows.has_codes + ",embedding" * rows.has_vectors + "," * bool(headings))
        writer.writerow(map(as_text, headings))
        for block in rows.blocks_for("a CSV file"):
            columns = [list(map(as_text, block.ids)) if rows.has_text_ids else block.ids]
            if block.codes is not None:
                columns.append(hex_codes(block.codes))
            if block.vectors is not None:
                columns.append(vector_texts(block.vectors))
            columns += [[as_text(spelled(value)) for value in values] for values in block.fields]
            writer.writerows(zip(*columns, strict=True))


def write_parquet(rows: ExportRows, path: Path) -> None:
    arrow, parquet = (require(module, "formats", "Writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    types, metadata = {"id": arrow.string() if rows.has_text_ids else arrow.int64()}, {"metric": rows.metric}
    if rows.has_codes:
        types["code"] = arrow.binary(rows.width)
        metadata |= {"n_bits": str(rows.n_bits), "fingerprint": rows.state.hasher.fingerprint_}
    if rows.has_vectors:
        types["embedding"] = arrow.list_(arrow.from_numpy_dtype(rows.state.vector_dtype), rows.n_dimensions)
    field_columns = rows.field_columns()
    types |= zip(rows.field_headings("Parquet"), (_arrow_type(arrow, each) for each in field_columns), strict=True)
    schema = arrow.schema(types, metadata=metadata)
    with open(path, "wb") as file, parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        group = schema.empty_table()
        for block in rows.blocks_for("Parquet", allows_nul=True):
            columns = [block.ids]
            if block.codes is not None:
                buffers = [None, arrow.py_buffer(block.codes)]
                columns.append(arrow.Array.from_buffers(types["code"], len(block.codes), buffers))
            if block.vectors is not None:
                values = block.vectors.astype(rows.state.vector_dtype, copy=False).ravel()
                columns.append(arrow.FixedSizeListArray.from_arrays(values, type=types["embedding"]))
            columns += [list(map(each.typed, own)) for each, own in zip(field_columns, block.fields, strict=True)]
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
    if rows.has_codes:
        flat, with_ids = faiss.IndexBinaryFlat(8 * rows.width), faiss.IndexBinaryIDMap
    else:
        flat = (faiss.IndexFlatL2 if rows.metric == "euclidean" else faiss.IndexFlatIP)(rows.n_dimensions)
        with_ids = faiss.IndexIDMap
    index = flat if rows.has_text_ids else with_ids(flat)
    for block in rows.blocks():
        values = block.codes if rows.has_codes else block.float32_vectors("Faiss")
        if rows.metric == "cosine" and not rows.has_codes:  # Faiss has only the inner product
            lengths = np.linalg.norm(np.float64(values), axis=1, keepdims=True)
            values = (values / np.where(lengths, lengths, 1)).astype(np.float32)
        if rows.has_text_ids:
            index.add(values)
        else:
            index.add_with_ids(values, np.array(block.ids, np.int64))
    path.write_bytes((faiss.serialize_index_binary if rows.has_codes else faiss.serialize_index)(index))
