"""Records: named numbers and arrays in a row of int64, which kernels read and write where they lie.

One address stands for all of them. A tuple of twenty arrays takes microseconds to pass, and seconds to compile.
"""

import operator
from functools import cache
from typing import Annotated, Any, Self, get_origin, get_type_hints

import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

from evohash.runtime.jit import intrinsic
from evohash.simd.generic import I64

Bytes1 = Annotated[np.ndarray, types.uint8[::1]]
Bytes2 = Annotated[np.ndarray, types.uint8[:, ::1]]
Floats1 = Annotated[np.ndarray, types.float32[::1]]
Floats2 = Annotated[np.ndarray, types.float32[:, ::1]]
Doubles1 = Annotated[np.ndarray, types.float64[::1]]
Ints1 = Annotated[np.ndarray, types.int64[::1]]


class _RecordClass(type):
    """So that a kernel can name a class of records."""


typeof_impl.register(_RecordClass)(lambda record, _: types.TypeRef(_RecordType(record)))


class Record(metaclass=_RecordClass):
    """A subclass annotates its fields: `int`, `float`, an array as above, or another record. Those not given are 0.

    An instance holds `count` records, which a kernel reaches as `record[n]`. A field is given for all of them, or as
    a list or an array of one more dimension, with a value for each. Python sees the values as they were given.
    """

    def __init__(self, count: int = 1, /, **values: Any) -> None:
        fields, size = _layout(type(self))
        self._words = words = np.zeros((count, size), np.int64)
        self.address: int = words.ctypes.data
        for name, value in values.items():
            at, kind = fields[name]
            if isinstance(kind, types.Array):
                words[:, at : at + 1 + kind.ndim] = _array_words(value, kind)
            else:
                words.view(np.float64 if kind == types.float64 else np.int64)[:, at] = getattr(value, "address", value)
        vars(self).update(values)  # which also keeps the arrays alive

    def __getitem__(self, number: int) -> Self:
        raise TypeError("Only a kernel can reach one of the records.")

    def __reduce__(self) -> Any:
        raise TypeError("A record holds addresses, which mean nothing elsewhere.")


def _array_words(value: Any, kind: Any) -> Any:
    """The address and the shape."""
    if isinstance(value, list):
        return [_array_words(each, kind) for each in value]
    if value.dtype != _numpy_type(kind) or not value.flags.c_contiguous or value.ndim - kind.ndim not in (0, 1):
        raise TypeError(f"A record's {kind} cannot be this {value.dtype} array of the shape {value.shape}.")
    words = [value.ctypes.data, *value.shape[-kind.ndim :]]
    if value.ndim == kind.ndim:
        return words
    lines = np.tile(words, (len(value), 1))
    lines[:, 0] += value[:1].nbytes * np.arange(len(value))
    return lines


@cache
def _numpy_type(kind: Any) -> np.dtype:
    return np.dtype(kind.dtype.name)


@cache
def _layout(record: type) -> tuple[dict[str, tuple[int, Any]], int]:
    """Each field's first word and its type for Numba, and the number of words."""
    fields, size = {}, 0
    for name, hint in get_type_hints(record, include_extras=True).items():
        if get_origin(hint) is Annotated:
            fields[name], size = (size, hint.__metadata__[0]), size + 1 + hint.__metadata__[0].ndim
        else:
            kind = {int: types.int64, float: types.float64}.get(hint) or _RecordType(hint)
            fields[name], size = (size, kind), size + 1
    return fields, size


class _RecordType(types.Type):
    def __init__(self, record: type) -> None:
        self.record = record
        super().__init__(name=f"{record.__module__}.{record.__name__}")


@register_model(_RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, record: Any, name: str) -> Any:  # type: ignore[override]
        return _layout(record.record)[0].get(name, (0, None))[1]


def _place(builder: Any, words: Any, at: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(words, [I64(at)]), kind.as_pointer())


@lower_getattr_generic(_RecordType)
def _read(context: Any, builder: Any, record: Any, words: Any, name: str) -> Any:
    at, kind = _layout(record.record)[0][name]
    if not isinstance(kind, types.Array):
        return builder.load(_place(builder, words, at, context.get_value_type(kind)))
    array, strides = context.make_array(kind)(context, builder), [I64(kind.dtype.bitwidth // 8)]
    shape = [builder.load(_place(builder, words, at + 1 + axis, I64)) for axis in range(kind.ndim)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.load(_place(builder, words, at, array.data.type))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(_RecordType)
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    """Of numbers only."""
    at, kind = _layout(signature.args[0].record)[0][name]
    number = context.cast(builder, values[1], signature.args[1], kind)
    builder.store(number, _place(builder, values[0], at, number.type))


@type_callable(operator.getitem)
def _type_of_neighbor(_: Any) -> Any:
    return lambda record, number: record if isinstance(record, _RecordType) else None


@lower_builtin(operator.getitem, _RecordType, types.Integer)
def _neighbor(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    number = context.cast(builder, values[1], signature.args[1], types.int64)
    return builder.gep(values[0], [builder.mul(number, I64(_layout(signature.args[0].record)[1]))])


@intrinsic
def record_at(_: Any, record: Any, address: Any) -> Any:
    """A kernel's way to a record of this class, from its `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], I64.as_pointer())

    return record.instance_type(record, types.int64), emit
