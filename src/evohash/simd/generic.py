"""Writing LLVM vector code that compiles for any processor. An instruction set's file overrides what it does better."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, ClassVar

from llvmlite import ir
from numba.core import cgutils

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
TABLE_BYTES = 16


class Emitter:
    """Emits operations into one intrinsic. Nothing is checked: an address is used as it is given."""

    features: ClassVar[frozenset[str]] = frozenset()  # as LLVM names them
    register_bytes: ClassVar[int] = 16
    digit_bits: ClassVar[int] = 4  # the most that one look-up takes

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.register = ir.VectorType(I8, self.register_bytes)

    def look_up(self, table: Any, indices: Any) -> Any:
        """table[indices] within each 16 bytes of a register, for indices below 16."""
        builder, result = self.builder, indices.type(ir.Undefined)
        for lane in range(indices.type.count):  # on x86, LLVM turns this pattern into one shuffle
            index = builder.zext(builder.extract_element(indices, I32(lane)), I64)
            result = builder.insert_element(result, builder.extract_element(table, index), I32(lane))
        return result

    def look_up_nibbles(self, high_table: Any, low_table: Any, codes: Any) -> tuple[Any, Any]:
        """The entries for each byte's high and low nibble. The tables come from `load_table`."""
        high, low = self.nibbles(codes)
        return self.look_up(high_table, high), self.look_up(low_table, low)

    def look_up_digits(self, table: Any, digits: Any) -> Any:
        """As `look_up`, within each 2 ** digit_bits bytes of a register."""
        return self.look_up(table, digits)

    def nibbles(self, codes: Any) -> tuple[Any, Any]:
        high = self.builder.lshr(codes, self.constant(4, codes.type))
        return high, self.builder.and_(codes, self.constant(15, codes.type))

    def count_bits(self, registers: list[Any]) -> Any:
        """For 4 or 8 registers, one of bytes: the 1 bits in each run of that many of their bytes."""
        return self.add_runs([self.lanewise("ctpop", register) for register in registers], self.builder.add)

    def count_word_bits(self, register: Any, word: int) -> Any:
        """The 1 bits in each word of 4 or 8 bytes, as lanes of that size."""
        return self.lanewise("ctpop", self.view(register, ir.IntType(8 * word)))

    def add_runs(self, registers: list[Any], add: Any = None) -> Any:
        """For n registers, one: the sum of each run of n of their bytes. It stops at 255, unless `add` is given."""
        add, count, size = add or partial(self.lanewise, "uadd.sat"), len(registers), self.register_bytes
        if count % 2 == 0:
            pairs = zip(registers[::2], registers[1::2], strict=True)
            halves = [add(*(self.pick(*pair, list(range(n, 2 * size, 2))) for n in (0, 1))) for pair in pairs]
            return self.add_runs(halves, add)
        whole = self.join(registers)
        return reduce(add, [self.pick(whole, whole, list(range(n, count * size, count))) for n in range(count)])

    def multiply_pairs(self, first: Any, second: Any) -> Any:
        """For two registers of int16, one of int32: the sum of the products in each pair of lanes."""
        count = first.type.count
        products = self.builder.mul(*(self.builder.sext(part, ir.VectorType(I32, count)) for part in (first, second)))
        return self.builder.add(*(self.pick(products, products, list(range(n, count, 2))) for n in (0, 1)))

    def load_table(self, pointer: Any, size: int = TABLE_BYTES) -> Any:
        """So many bytes, repeated to fill a register."""
        table = self.load(pointer, ir.VectorType(I8, size))
        return self.pick(table, table, [lane % size for lane in range(self.register_bytes)])

    def start(self, array_type: Any, array: Any, offset: Any = 0) -> Any:
        """The address of an element of a C-contiguous array, by its flat index."""
        return self.advance(self.context.make_array(array_type)(self.context, self.builder, array).data, offset)

    def bytes_at(self, address: Any) -> Any:
        return self.builder.inttoptr(address, I8.as_pointer())

    def advance(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def load(self, pointer: Any, vector_type: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=1)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def view(self, vector: Any, element: Any) -> Any:
        """The same bits as lanes of another integer type."""
        count = vector.type.count * vector.type.element.width // element.width
        return self.builder.bitcast(vector, ir.VectorType(element, count))

    def call(self, name: str, *arguments: Any, result: Any = None) -> Any:
        """An LLVM intrinsic. Its result has the type of its first argument, unless another is given."""
        signature = ir.FunctionType(result or arguments[0].type, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def lanewise(self, name: str, *arguments: Any) -> Any:
        """One of LLVM's own, such as "fmuladd" or "ctpop", for the type of the vectors."""
        kind = arguments[0].type
        return self.call(f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", *arguments)

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))

    def join(self, vectors: list[Any]) -> Any:
        """Vectors of one type, end to end. The last is repeated until their number is a power of two."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [self.pick(*pair, list(range(2 * vectors[0].type.count))) for pair in pairs]
        return vectors[0]

    def constant(self, value: float, vector_type: Any) -> Any:
        return vector_type([value] * vector_type.count)

    def repeat(self, value: Any, count: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
        return self.pick(single, single, [0] * count)

    def fold(self, vector: Any, combine: Any) -> Any:
        """All lanes as one scalar, combined in a fixed order. Their number is a power of two."""
        while (half := vector.type.count // 2) > 0:
            vector = combine(*(self.pick(vector, vector, list(range(at, at + half))) for at in (0, half)))
        return self.builder.extract_element(vector, I32(0))

    def prefetch(self, pointer: Any, cache_level: int = 1) -> None:
        pointer = self.builder.bitcast(pointer, I8.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, I32(0), I32(4 - cache_level), I32(1)])

    @contextmanager
    def steps(self, stop: Any, step: int) -> Iterator[Any]:
        stop = I64(stop) if isinstance(stop, int) else stop
        with cgutils.for_range_slice(self.builder, I64(0), stop, I64(step)) as (index, _):
            yield index

    def variable(self, value: Any) -> Any:
        """A place for a value that changes in a loop. It ends up in registers."""
        return cgutils.alloca_once_value(self.builder, value)

    def as_bits(self, flags: Any) -> Any:
        """An int64 with one bit for each lane, lowest first."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def at_most(self, vector: Any, limit: Any) -> Any:
        limits = self.repeat(self.builder.trunc(limit, vector.type.element), vector.type.count)
        return self.as_bits(self.builder.icmp_unsigned("<=", vector, limits))
