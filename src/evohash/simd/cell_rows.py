"""Reading a stored row whose number type is known only at run time, so that one compiled kernel serves them all."""

from typing import Any

from llvmlite import ir

from evohash.simd.generic import F32, F64, I32, I64, Emitter
from evohash.simd.operation import Array, Bytes, Int, operation

ROW_TYPES = ("u1", "f4", "f8", "f2", "b1", "i1", "i2", "i4", "i8", "u2", "u4", "u8")


def _as_double(v: Emitter, name: str, address: Any) -> Any:
    builder, stored = v.builder, {"f4": F32, "f8": F64}.get(name, ir.IntType(8 * int(name[1])))
    value = v.load(address, stored)
    if name == "f2":  # by its bits: not every processor can convert it, and values here are finite
        moved = builder.and_(builder.shl(builder.sext(value, I32), I32(13)), I32(-0x70000001))
        value = builder.fmul(builder.bitcast(moved, F32), F32(2.0**112))
    return {"f": builder.fpext, "i": builder.sitofp}.get(name[0], builder.uitofp)(value, F64)


@operation
def widen_row(v: Emitter, row: Bytes, row_type: Int, length: Int, out: Array) -> None:
    """Copy a row of ROW_TYPES[row_type] to float64."""
    builder = v.builder
    for number, name in enumerate(ROW_TYPES):
        with builder.if_then(builder.icmp_signed("==", row_type, I64(number))), v.steps(length, 1) as column:
            value = _as_double(v, name, v.advance(row, builder.mul(column, I64(int(name[1])))))
            builder.store(value, v.advance(out, column))
