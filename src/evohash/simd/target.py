"""The instruction set that Numba is compiling for."""

from typing import Any

from evohash.simd.avx2 import Avx2
from evohash.simd.avx512 import Avx512
from evohash.simd.generic import Emitter
from evohash.simd.neon import Neon


def emitter_for(context: Any, builder: Any) -> Emitter:
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        return Neon(context, builder)
    present = {name[1:] for name in features.split(",") if name.startswith("+")}
    return next(kind for kind in (Avx512, Avx2, Emitter) if kind.features <= present)(context, builder)
