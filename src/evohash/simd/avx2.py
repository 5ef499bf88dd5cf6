"""x86 with AVX2."""

from typing import Any, ClassVar

from llvmlite import ir

from evohash.simd.generic import I8, I16, I32, I64, TABLE_BYTES, Emitter


class Avx2(Emitter):
    features = frozenset({"avx2"})
    register_bytes = 32
    pack: ClassVar[str] = "llvm.x86.avx2.{}"

    def look_up(self, table: Any, indices: Any) -> Any:
        return self.call("llvm.x86.avx2.pshuf.b", table, indices)

    def multiply_pairs(self, first: Any, second: Any) -> Any:
        return self.call("llvm.x86.avx2.pmadd.wd", first, second, result=ir.VectorType(I32, 8))

    def count_bits(self, registers: list[Any]) -> Any:
        # Packing narrows two registers into one, but within each 16 bytes. One shuffle at the end restores the order.
        word = len(registers)
        counts = [self.count_word_bits(register, word) for register in registers]
        while len(counts) > 1:
            name, wide, narrow = ("packusdw", I32, I16) if len(counts) > 2 else ("packuswb", I16, I8)
            counts, result = [self.view(count, wide) for count in counts], self.view(counts[0], narrow).type
            pairs = zip(counts[::2], counts[1::2], strict=True)
            counts = [self.call(self.pack.format(name), *pair, result=result) for pair in pairs]
        run, parts = TABLE_BYTES // word, range(0, self.register_bytes, TABLE_BYTES)
        order = [part + source * run + lane for source in range(word) for part in parts for lane in range(run)]
        return self.pick(counts[0], counts[0], order)

    def count_word_bits(self, register: Any, word: int) -> Any:
        ones = [nibble.bit_count() for nibble in range(16)] * 2
        if word == 8:  # psadbw sums differences, which spares adding the two nibbles' counts
            tables = self.register([4 + count for count in ones]), self.register([4 - count for count in ones])
            halves = self.look_up_nibbles(*tables, register)
            return self.call("llvm.x86.avx2.psad.bw", *halves, result=ir.VectorType(I64, 4))
        counts = self.builder.add(*self.look_up_nibbles(self.register(ones), self.register(ones), register))
        for name, wide in ("pmadd.ub.sw", ir.VectorType(I16, 16)), ("pmadd.wd", ir.VectorType(I32, 8)):
            counts = self.call(f"llvm.x86.avx2.{name}", counts, self.constant(1, counts.type), result=wide)
        return counts
