"""64-bit ARM."""

from typing import Any

from evohash.simd.generic import Emitter


class Neon(Emitter):
    def look_up(self, table: Any, indices: Any) -> Any:
        return self.call("llvm.aarch64.neon.tbl1.v16i8", table, indices)
