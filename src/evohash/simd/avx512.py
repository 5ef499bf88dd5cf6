"""x86 with AVX-512 and its byte permutation: Ice Lake, Zen 4 and later."""

from typing import Any

from llvmlite import ir

from evohash.simd.avx2 import Avx2
from evohash.simd.generic import I16, I32, Emitter


class Avx512(Avx2):
    features = Avx2.features | {"avx512bw", "avx512vbmi", "avx512vpopcntdq"}
    register_bytes = 64
    digit_bits = 6
    pack = "llvm.x86.avx512.{}.512"

    def look_up(self, table: Any, indices: Any) -> Any:
        if indices.type.count < self.register_bytes:
            return super().look_up(table, indices)
        return self.call("llvm.x86.avx512.pshuf.b.512", table, indices)

    def look_up_nibbles(self, high_table: Any, low_table: Any, codes: Any) -> tuple[Any, Any]:
        # vpermb reads six bits of each index. A table is there four times, so the other nibble need not be cleared.
        pairs = self.view(codes, I16)
        high = self.builder.bitcast(self.builder.lshr(pairs, self.constant(4, pairs.type)), codes.type)
        return self.look_up_digits(high_table, high), self.look_up_digits(low_table, codes)

    def look_up_digits(self, table: Any, digits: Any) -> Any:
        return self.call("llvm.x86.avx512.permvar.qi.512", table, digits)

    def multiply_pairs(self, first: Any, second: Any) -> Any:
        return self.call("llvm.x86.avx512.pmaddw.d.512", first, second, result=ir.VectorType(I32, 16))

    def count_word_bits(self, register: Any, word: int) -> Any:
        return Emitter.count_word_bits(self, register, word)  # one instruction here
