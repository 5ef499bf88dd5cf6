"""Files of named arrays: npz, HDF5, MATLAB and safetensors. An array is listed first, and read only if chosen."""

import json
import math
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.binary import file_bytes, npy_header, read_npy
from evohash.files.spill import mapped, spill_blocks, spill_bytes
from evohash.runtime.extras import require

_HDF5_MARK = b"\x89HDF\r\n\x1a\n"
_BLOCK_BYTES = 1 << 24
_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?"} | {
    f"{sign.upper()}{8 * size}": f"<{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
}
_MATLAB_NUMBERS = {"double", "single", "logical"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    kind: str  # NumPy's letter for its type, with "U" for any text
    load: Callable[[], Any]

    @property
    def is_numeric(self) -> bool:
        return self.kind in "biufc"

    @property
    def is_matrix(self) -> bool:
        return self.is_numeric and len(self.shape) == 2 and min(self.shape) > 1

    @property
    def length(self) -> int | None:
        """The number of values of a list, which MATLAB stores as one row or one column."""
        return math.prod(self.shape) if self.shape and max(self.shape) == math.prod(self.shape) else None


def held(array: Any) -> Stored:
    return Stored(array.shape, array.dtype.kind, lambda: array)


def is_hdf5(path: Path) -> bool:
    """The mark may follow a block of the user's, whose size is a power of two. MATLAB's has 512 bytes."""
    with open(path, "rb") as file:
        starts = [0, *(1 << power for power in range(9, path.stat().st_size.bit_length()))]
        return any(file.seek(start) == start and file.read(8) == _HDF5_MARK for start in starts)


def list_arrays(path: Path, start: bytes) -> dict[str, Stored] | None:
    """The arrays by name, or None for another kind of file. `start` is its first bytes."""
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _npz(path)
    if is_hdf5(path):
        return _hdf5(path, is_matlab=start.startswith(b"MATLAB"))
    if start.startswith(b"MATLAB ") and start[126:128] in (b"IM", b"MI"):
        return _matlab(path)
    if path.suffix.lower() == ".safetensors":
        return _safetensors(path)
    return None


def _npz(path: Path) -> dict[str, Stored]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    shape, _, dtype = npy_header(file)
                arrays[member.filename[:-4]] = Stored(shape, dtype.kind, partial(_npz_member, path, member))
    if not arrays:
        raise ValueError("it is a zip file with no npy arrays. Save a spreadsheet as CSV, and a tensor as safetensors.")
    if {"format", "shape", "data"} <= set(arrays):
        from scipy.sparse import load_npz

        matrix = load_npz(path).tocsr()
        matrix.check_format(full_check=True)
        return {"matrix": held(matrix)}
    return arrays


def _npz_member(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    if member.compress_type == zipfile.ZIP_STORED and member.file_size > _BLOCK_BYTES:
        # numpy.load would read it whole. Smaller members are copied, which also checks their CRC.
        data = file_bytes(path)[member.header_offset :]
        start = 30 + sum(struct.unpack("<HH", data[26:30].tobytes()))
        return read_npy(data[start : start + member.file_size])
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return read_npy(spill_bytes(file))


def open_hdf5(path: Path) -> Any:
    h5py = require("h5py", "formats", "Reading HDF5 and MATLAB v7.3")
    try:
        return h5py.File(path, "r", locking=False)  # network drives often have no locks
    except OSError:  # this process holds it open, with a lock, and perhaps with rows that are not on disk yet
        file = h5py.File(path, "r")
        file.flush()
        return file


def attribute_text(node: Any, name: str) -> str:
    value = next(iter(np.ravel(node.attrs.get(name, ""))), "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _hdf5(path: Path, is_matlab: bool) -> dict[str, Stored]:
    arrays = {}

    def visit(name: str, node: Any) -> None:
        if getattr(node, "shape", None) is None or name.startswith("#") or "MATLAB_empty" in node.attrs:
            return
        if is_matlab and (attribute_text(node, "MATLAB_class") not in _MATLAB_NUMBERS):
            return
        shape = node.shape[::-1] if is_matlab else node.shape
        kind = "U" if (node.dtype.metadata or {}).get("vlen") in (str, bytes) else node.dtype.kind
        arrays[name] = Stored(shape, kind, partial(_hdf5_array, path, name, is_matlab))

    with open_hdf5(path) as file:
        if attribute_text(file, "type") == "sparse":
            raise ValueError("it holds ann-benchmarks' sparse sets, not vectors.")
        file.visititems(visit)
    return arrays


def _hdf5_array(path: Path, name: str, is_matlab: bool) -> Any:
    with open_hdf5(path) as file:
        node = file[name]
        offset, in_matlab_order = node.id.get_offset(), (lambda array: array.T if is_matlab else array)
        _check_written(node, name, path.stat().st_size)
        if node.dtype.kind not in "biuf" or not node.shape or not node.size:
            return in_matlab_order(np.asarray(node[()]))
        if offset is not None:
            return in_matlab_order(mapped(path, node.dtype, node.shape, offset))
        # Chunks may be compressed, and a sample of rows touches them all, so they are unpacked once.
        if node.ndim == 2 and is_matlab:
            step = _whole_chunks(node, 1)
            return spill_blocks(node[:, start : start + step].T for start in range(0, node.shape[1], step))
        step = _whole_chunks(node, 0)
        return in_matlab_order(spill_blocks(node[start : start + step] for start in range(0, len(node), step)))


def _whole_chunks(node: Any, axis: int) -> int:
    """A step along the axis that unpacks no chunk twice, unless that would take much memory."""
    fitting = max(_BLOCK_BYTES * node.shape[axis] // node.nbytes, 1)
    chunk = node.chunks[axis] if node.chunks else 1
    return min(math.ceil(fitting / chunk) * chunk, 16 * fitting)


def _check_written(node: Any, name: str, file_size: int) -> None:
    """HDF5 makes up zeros for what was never written, however much the header claims."""
    if node.is_virtual or node.external:
        raise ValueError(f"{name!r} only points to other files. Name those files.")
    if node.chunks:
        needed = math.prod(-(-size // chunk) for size, chunk in zip(node.shape, node.chunks, strict=True))
        written = node.id.get_num_chunks() >= needed
    else:
        written = node.dtype.kind == "O" or node.nbytes <= node.id.get_storage_size()
        written = written and node.id.get_storage_size() <= file_size and node.size <= file_size
    if not written:
        raise ValueError(f"{name!r} has the shape {node.shape}, but not all of it was written to the file.")


def _matlab(path: Path) -> dict[str, Stored]:
    from scipy.io import loadmat, whosmat

    def load(name: str, kind: str) -> Any:
        value = loadmat(path, variable_names=[name])[name]  # its mat_dtype would drop an imaginary part
        if hasattr(value, "check_format"):
            value.check_format(full_check=True)
        elif kind in _MATLAB_NUMBERS and value.dtype.kind != "c":  # whole numbers may be stored in a narrower type
            value = value.astype(bool if kind == "logical" else kind, copy=False)
        return value

    _check_matlab_sizes(path)
    arrays = {}
    for name, shape, kind in whosmat(path):
        if kind in _MATLAB_NUMBERS or kind == "sparse":
            arrays[name] = Stored(tuple(shape), "f", partial(load, name, kind))
        elif math.prod(shape) > 1100 * path.stat().st_size:  # zlib packs no tighter
            raise ValueError(f"{name!r} claims the shape {shape}, which the file cannot hold.")
        elif kind in ("cell", "struct", "char"):
            arrays |= _matlab_parts(name, load(name, kind))
    return arrays


def _check_matlab_sizes(path: Path) -> None:
    data = file_bytes(path)
    order, position = "<" if data[126] == ord("I") else ">", 128
    while position + 8 <= len(data):
        position += 8 + struct.unpack(f"{order}II", data[position : position + 8].tobytes())[1]
    if position > len(data):
        raise ValueError(f"it is cut short: its variables take {position:,} bytes, but it has {len(data):,}.")


def _matlab_parts(name: str, value: Any) -> dict[str, Stored]:
    """What lies in cells and structs, named as MATLAB does: data.X and X{2}."""
    if value.dtype.names:
        inner = {f"{name}.{field}": value[field].item() for field in value.dtype.names} if value.size == 1 else {}
    elif value.dtype != object:
        return {name: held(value)}
    elif all(item.dtype.kind == "U" and item.size == 1 for item in value.flat):
        return {name: Stored((value.size,), "U", lambda: np.array([item.item() for item in value.flat], object))}
    else:
        inner = {f"{name}{{{number}}}": item for number, item in enumerate(value.ravel("F"), 1)}
    return {key: part for name, item in inner.items() for key, part in _matlab_parts(name, item).items()}


def _safetensors(path: Path) -> dict[str, Stored]:
    """The library checks the header against the file. Its loader would copy, and knows no BF16, so we map."""
    from safetensors import safe_open

    with safe_open(path, "numpy") as file, open(path, "rb") as raw:
        names = list(file.keys())
        header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
        start = raw.tell()

    def load(name: str) -> Any:
        entry = header[name]
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{name!r} holds {entry['dtype']}, which is not read. Save it as F16 or F32.")
        dtype, offset = _SAFETENSORS_TYPES[entry["dtype"]], start + entry["data_offsets"][0]
        array = mapped(path, dtype, tuple(entry["shape"]), offset)
        return _widened(array) if entry["dtype"] == "BF16" else array

    return {name: Stored(tuple(header[name]["shape"]), "f", partial(load, name)) for name in names}


def _widened(bits: np.ndarray) -> np.ndarray:
    """BF16 is the upper half of a float32."""
    flat, step = bits.reshape(-1), _BLOCK_BYTES // 4
    blocks = (flat[start : start + step].astype(np.uint32) << 16 for start in range(0, len(flat), step))
    return spill_blocks(blocks).view(np.float32).reshape(bits.shape)
