"""A pytest plugin under which Numba compiles for 64-bit ARM, and every kernel that Python calls runs in qemu.

Arguments and results may be arrays, numbers and tuples of them. Arrays are copied to the emulator and back, so a kernel
cannot be given a bare address, nor two different views of memory that it writes. Of the libraries it has only C's.
"""

import atexit
import ctypes
import mmap
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import llvmlite.binding
import numpy as np
from llvmlite import ir

llvmlite.binding.initialize_all_targets()
llvmlite.binding.initialize_all_asmprinters()
llvmlite.binding.get_process_triple = lambda: "aarch64-unknown-linux-gnu"

import numba  # noqa: E402  (it must find the triple changed)
from numba.core.caching import NullCache  # noqa: E402
from numba.core.registry import CPUDispatcher  # noqa: E402

SHARED_BYTES, SLOT_BYTES = 1 << 30, 1 << 16
FOLDER = tempfile.TemporaryDirectory()
SHARED_FILE = Path(FOLDER.name, "shared")
with SHARED_FILE.open("w+b") as file:
    file.truncate(SHARED_BYTES)
    SHARED = mmap.mmap(file.fileno(), SHARED_BYTES)
LOCK = threading.Lock()


def entry_point(compiled):
    """LLVM code that calls the kernel. Each number or pointer in the arguments, then in the result, has 8 bytes."""
    context, signature, description = compiled.target_context, compiled.signature, compiled.fndesc
    module = context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(ir.IntType(8), [ir.IntType(64).as_pointer()]), "run_kernel")
    builder = ir.IRBuilder(entry.append_basic_block())

    def slot(numbers, kind):
        return builder.bitcast(builder.gep(entry.args[0], [ir.IntType(64)(next(numbers))]), kind.as_pointer())

    def load(numbers, kind):
        if not isinstance(kind, ir.Aggregate):
            return builder.load(slot(numbers, kind))
        value = kind(None)
        for place, member in enumerate(kind.elements):
            value = builder.insert_value(value, load(numbers, member), place)
        return value

    def store(numbers, value):
        if not isinstance(value.type, ir.Aggregate):
            builder.store(value, slot(numbers, value.type))
            return
        for place in range(len(value.type.elements)):
            store(numbers, builder.extract_value(value, place))

    numbers = iter(range(SLOT_BYTES // 8))
    arguments = [load(numbers, context.get_value_type(kind)) for kind in signature.args]
    types = signature.return_type, signature.args
    kernel = ir.Function(module, context.call_conv.get_function_type(*types), description.mangled_name)
    status, result = context.call_conv.call_function(builder, kernel, *types, arguments)
    store(iter(range(SLOT_BYTES // 8)), result)
    builder.ret(builder.zext(status.is_error, ir.IntType(8)))
    return llvmlite.binding.parse_assembly(str(module))


@cache
def emulator(dispatcher, argument_types):
    """The process that runs this kernel, the address at which it has the shared file, and the type of its result."""
    dispatcher._cache = NullCache()  # a cached kernel does not keep its object code
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    folder = Path(tempfile.mkdtemp(dir=FOLDER.name))
    machine = llvmlite.binding.Target.from_triple(llvmlite.binding.get_process_triple()).create_target_machine()
    (folder / "entry.o").write_bytes(machine.emit_object(entry_point(compiled)))
    (folder / "kernel.o").write_bytes(compiled.library._get_compiled_object())
    # The object also holds the kernel's wrapper for Python, which is never run.
    link = ["aarch64-linux-gnu-gcc", "-static", "-Wl,--unresolved-symbols=ignore-all", "-o", "kernel"]
    subprocess.run([*link, Path(__file__).with_suffix(".c"), "entry.o", "kernel.o", "-lm"], cwd=folder, check=True)
    command = ["qemu-aarch64", folder / "kernel", SHARED_FILE]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    atexit.register(process.communicate)
    return process, int.from_bytes(process.stdout.read(8), "little"), compiled.signature.return_type


class Call:
    """Copies one call's values to the shared file and back."""

    def __init__(self, base):
        self.base, self.unused, self.copies = base, SLOT_BYTES, {}

    def slots(self, value):
        if isinstance(value, tuple):
            return b"".join(map(self.slots, value))
        if isinstance(value, int | float | np.number | np.bool_):
            return np.asarray(value).tobytes().ljust(8, b"\0")
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A {type(value).__name__} cannot be sent to the emulator.")
        low, high = bounds = np.lib.array_utils.byte_bounds(value) if value.size else (0, 0)
        if bounds not in self.copies:
            at = self.copies[bounds] = self.unused + (low - self.unused) % 64  # aligned as the original is
            self.unused = at + high - low
            SHARED[at : self.unused] = ctypes.string_at(low, high - low)
        data = self.base + self.copies[bounds] + (value.ctypes.data - low if value.size else 0)
        return np.int64([0, 0, value.size, value.itemsize, data, *value.shape, *value.strides]).tobytes()

    def copy_back(self):
        copies = [(low, SHARED[at : at + high - low]) for (low, high), at in self.copies.items()]
        for low, copy in [(low, copy) for low, copy in copies if copy != ctypes.string_at(low, len(copy))]:
            ctypes.memmove(low, copy, len(copy))

    def result(self, kind, slots):
        if isinstance(kind, numba.types.BaseTuple):
            members = [self.result(member, slots) for member in kind]
            return kind.instance_class(*members) if isinstance(kind, numba.types.BaseNamedTuple) else tuple(members)
        if isinstance(kind, numba.types.Array):
            data, *layout = [next(slots) for _ in range(5 + 2 * kind.ndim)][4:]
            dtype = numba.np.numpy_support.as_dtype(kind.dtype)
            return np.ndarray(layout[: kind.ndim], dtype, SHARED, data - self.base, layout[kind.ndim :]).copy()
        slot = np.int64([next(slots)])
        return None if kind == numba.types.none else slot.view(str(numba.types.unliteral(kind)))[0].item()


def call_in_emulator(dispatcher, *arguments):
    with LOCK:
        process, base, result_type = emulator(dispatcher, tuple(map(numba.typeof, arguments)))
        call = Call(base)
        slots = call.slots(arguments)
        SHARED[: 8 + len(slots)] = call.slots(base + call.unused) + slots
        process.stdin.write(b"\0")
        if (answer := process.stdout.read(1)) != b"\0":
            raise RuntimeError(f"{dispatcher.__name__} {'raised an exception' if answer else 'crashed'} on ARM.")
        call.copy_back()
        return call.result(result_type, map(int, np.frombuffer(SHARED[8:SLOT_BYTES], np.int64)))


CPUDispatcher.__call__ = call_in_emulator
