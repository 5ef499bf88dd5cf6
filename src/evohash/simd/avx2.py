"""x86 with AVX2."""

from typing import Any

from evohash.simd.generic import Emitter


class Avx2(Emitter):
    features = frozenset({"avx2"})
    register_bytes = 32

    def look_up(self, table: Any, indices: Any) -> Any:
        return self.call("llvm.x86.avx2.pshuf.b", table, indices)
