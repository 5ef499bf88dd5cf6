"""How a function that emits vector code becomes one that kernels can call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from numba import types
from numba.core import cgutils

from evohash.runtime.jit import intrinsic
from evohash.simd.target import emitter_for


@dataclass(frozen=True)
class ArrayOf:
    """A C-contiguous array. It arrives as the address of its first element, followed by its shape if that is asked."""

    dtype: Any = None
    with_shape: bool = False

    def accepts(self, given: Any) -> bool:
        return isinstance(given, types.Array) and given.layout == "C" and self.dtype in (None, given.dtype)


Bool = Annotated[Any, types.boolean]
Int = Annotated[Any, types.int64]
Float = Annotated[Any, types.float32]
Double = Annotated[Any, types.float64]
Array = Annotated[Any, ArrayOf()]
Bytes = Annotated[Any, ArrayOf(types.uint8)]
Floats = Annotated[Any, ArrayOf(types.float32)]
Matrix = Annotated[Any, ArrayOf(with_shape=True)]


def operation(emit: Callable[..., Any]) -> Any:
    """Make `emit(emitter, *values)` a Numba intrinsic, typed by its annotations. Scalars are converted to theirs."""
    declared = signature(emit)
    kinds = [parameter.annotation.__metadata__[0] for parameter in list(declared.parameters.values())[1:]]
    result = types.void if declared.return_annotation is None else declared.return_annotation.__metadata__[0]

    def lower(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        arguments = list(values)
        for place, kind in enumerate(kinds):
            if isinstance(kind, ArrayOf):
                array = context.make_array(typed.args[place])(context, builder, values[place])
                shape = cgutils.unpack_tuple(builder, array.shape)
                arguments[place] = (array.data, *shape) if kind.with_shape else array.data
        return emit(emitter_for(context, builder), *arguments)

    @wraps(emit)
    def resolve(_: Any, *given: Any) -> Any:
        pairs = list(zip(kinds, given, strict=True))
        if any(isinstance(kind, ArrayOf) and not kind.accepts(actual) for kind, actual in pairs):
            return None
        return result(*(actual if isinstance(kind, ArrayOf) else kind for kind, actual in pairs)), lower

    return intrinsic(resolve)
