"""Numba's compiler, spared the work that does not show in a kernel's machine code.

Left to itself, Numba optimises every function that a kernel calls and makes machine code of it, and does both again in
each caller up the chain. Here a function stays the LLVM code that it was written as, until a kernel links it in.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite.ir import MDValue, MetaDataString
from numba import types
from numba.core import cgutils, ir, ir_utils
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import models, register_model

from evohash.runtime.threads import collector_paused

_OBJECTS = '@"_ZN08NumbaEnv'  # how the name of the variable starts through which a function finds its Python objects


class _Library(JITCodeLibrary):
    """It gets machine code only if it has a wrapper for Python, or Python objects of its own to keep."""

    _stands_alone = False

    def add_ir_module(self, ir_module: Any) -> None:
        if ir_module.name == "cfunc_wrapper":
            return
        text = cgutils.normalize_ir_text(str(ir_module))
        if text.count(_OBJECTS) > 1:  # declared, and used too
            self._stands_alone = True
        else:  # or loading the kernel would import the module of each part, and with one of Numba's all of SciPy's BLAS
            text = re.sub(f"(?m)^{_OBJECTS}.*", "", text, count=1)
        module = llvm.parse_assembly(text)
        module.verify()
        self._final_module.link_in(module)

    def finalize(self) -> None:
        if self._stands_alone:
            self._link_callees(self._final_module)
            self._linking_libraries.clear()
            super().finalize()
        self._finalized = True

    def _optimize_final_module(self) -> None:
        """Numba's first round is there to pair off the counting of references."""
        if any(function.name.startswith("NRT_") for function in self._final_module.functions):
            return super()._optimize_final_module()
        passes = self._codegen._module_pass_manager()
        passes, *builder = passes if isinstance(passes, tuple) else [passes]  # from Numba 0.62 on it needs a builder
        passes.run(self._final_module, *builder)

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba compiles in its own way."""
        return self._link_callees(super()._get_module_for_linking().clone())

    def _link_callees(self, module: Any) -> Any:
        callers_last: dict[Any, None] = {}

        def visit(caller: Any) -> None:
            for library in caller._linking_libraries if isinstance(caller, _Library) else ():
                if library not in callers_last:
                    visit(library)
                    callers_last[library] = None

        visit(self)
        for library in reversed(callers_last):  # LLVM takes only what is called already
            module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)
        return module

    @property
    def codegen(self) -> Any:
        return self._codegen if self._stands_alone else self

    def set_env(self, *_: Any) -> None:
        """In place of the codegen's, which writes to an address in the machine code."""


class _Lower(Lower):
    def __init__(self, context: Any, library: Any, description: Any, function: Any, metadata: Any = None) -> None:
        function.blocks = ir_utils.rename_labels(function.blocks)  # so that a block comes after those that dominate it
        super().__init__(context, library, description, function, metadata)

    def init(self) -> None:
        """Let a variable that is assigned once be just its value, unless it holds references that are counted.

        Numba would copy it from the stack at each use, and a tuple of twenty arrays is 160 numbers.
        """
        super().init()
        blocks = self.func_ir.blocks
        dominators = compute_cfg_from_blocks(blocks).dominators()
        n_assignments, homes, unsure = Counter[str](), dict[str, int](), set[str]()
        for label in sorted(blocks):
            body = blocks[label].body
            body[:] = [each for each in body if not isinstance(each, ir.Del) or self._is_counted(each.value)]
            for statement in body:
                used = [variable.name for variable in statement.list_vars()]
                if isinstance(statement, ir.Assign):
                    used.remove(statement.target.name)
                unsure.update(name for name in used if homes.get(name) not in dominators[label])
                if isinstance(statement, ir.Assign):
                    n_assignments[statement.target.name] += 1
                    homes[statement.target.name] = label
        once = (name for name, count in n_assignments.items() if count == 1 and name not in unsure)
        self._singly_assigned_vars.update(name for name in once if not self._is_counted(name))

    def _is_counted(self, name: str) -> bool:
        return self.context.enable_nrt and self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._element(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        dtype = self.typeof(array.name).dtype
        return self.context.cast(self.builder, self.builder.load(address), dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if signature.args[2] != getattr(signature.args[0], "dtype", None) or not (at := self._element(array, index)):
            return super().lower_setitem(array, index, value, signature)
        return self.builder.store(self._cast_var(value, signature.args[2]), at)

    def _element(self, array: Any, index: Any) -> Any:
        """The address of one number in a plain array. Numba would first copy the array's description to the stack."""
        context, builder, kind, kinds = self.context, self.builder, self.typeof(array.name), self.typeof(index.name)
        kinds = list(kinds) if (is_tuple := isinstance(kinds, types.BaseTuple)) else [kinds]
        if not (
            type(kind) is types.Array
            and (kind.layout, kind.aligned, kind.ndim) == ("C", True, len(kinds))
            and isinstance(kind.dtype, types.Integer | types.Float)
            and all(isinstance(each, types.Integer) for each in kinds)
            and not context.enable_boundscheck
        ):
            return None
        model, loaded, given = context.data_model_manager[kind], self.loadvar(array.name), self.loadvar(index.name)
        sizes, offset = cgutils.unpack_tuple(builder, model.get(builder, loaded, "shape")), None
        places = cgutils.unpack_tuple(builder, given, len(kinds)) if is_tuple else [given]
        for place, each, size in zip(places, map(types.unliteral, kinds), sizes, strict=True):
            place = context.cast(builder, place, each, types.intp if each.signed else types.uintp)
            if each.signed:
                place = builder.select(builder.icmp_signed("<", place, place.type(0)), builder.add(place, size), place)
            offset = place if offset is None else builder.add(builder.mul(offset, size), place)
        return builder.gep(model.get(builder, loaded, "data"), [offset])

    def post_lower(self) -> None:
        """LLVM would paste in the body of each small loop up to eight times. That doubles the code, and its time."""
        super().post_lower()
        if self.func_ir.func_id.func in apart:
            self.function.attributes.add("noinline")
        module = self.module
        hint = module.add_metadata([MetaDataString(module, "llvm.loop.unroll.runtime.disable")])
        loop = MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, hint)
        for branch in _back_edges(self.blkmap[self.firstblk]):
            branch.set_metadata("llvm.loop", loop)


def _back_edges(start: Any) -> Iterator[Any]:
    """The branches that close a loop."""
    path, seen = {start: iter(start.terminator.operands)}, {start}
    while path:
        block = next(reversed(path))
        target = next(path[block], None)
        if target is None:
            del path[block]
        elif target in path:
            yield block.terminator
        elif isinstance(target, type(start)) and target not in seen:
            seen.add(target)
            path[target] = iter(target.terminator.operands if target.terminator else ())


apart: set[Any] = set()  # functions that are called, never pasted into their callers


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "evohash_lowering"
    lowering_class = _Lower


class PartCompiler(Compiler):
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        # These two are for new lists and for arithmetic on whole arrays.
        idle = () if self.state.flags.nrt else (InlineClosureLikes, NopythonRewrites)
        steps = [(step, name) for step, name in pipeline.passes if step not in idle]
        pipeline.passes[:] = [(_Lowering if step is NativeLowering else step, name) for step, name in steps]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """The parts of NumPy that it calls become a `_Library` too. Under Numba's lock, nothing else is compiled."""
        typing = self.state.typingctx
        with (
            _replaced(self.state.targetctx.codegen(), "_library_class", _Library),
            _replaced(typing, "resolve_value_type", partial(_type_of_value, typing)),
            collector_paused(),
        ):
            return super().compile_extra(function)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    is_nested = name in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if not is_nested:
            delattr(owner, name)


class _Function(types.Function):
    """It remembers what it gives for each kind of arguments. Numba would try dozens of rules again at every `+`."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._known: dict[Any, Any] = {}

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        caller = ConfigStack().top()  # from whose options those of NumPy's functions follow
        key = tuple(arguments), tuple(dict(keywords).items()), caller.nrt, caller.forceinline, caller.error_model
        if key not in self._known:
            signature = super().get_call_type(context, arguments, keywords)
            self._known[key] = signature, self.get_impl_key(signature)
        signature, self._impl_keys[signature.args] = self._known[key]
        return signature


register_model(_Function)(models.OpaqueModel)
_function = cache(_Function)


def _type_of_value(context: Any, value: Any) -> Any:
    kind = type(context).resolve_value_type(context, value)
    return _function(kind.templates) if type(kind) is types.Function else kind


def for_python(part: Any) -> Any:
    """A compiled part as machine code that Python calls, without the interpreter's lock."""
    context, description = part.target_context, part.fndesc
    if all(map(_is_plain, description.argtypes)) and _is_plain(description.restype, ()):
        # The caller keeps the arrays alive, so each needs no count of references, which is an allocation.
        context = context.subtarget(enable_nrt=False)
    library = _Library(context.codegen(), part.library.name)
    library.enable_object_caching()
    library.add_linking_library(part.library)
    with context.push_code_library(library):
        context.create_cpython_wrapper(library, description, part.environment, part.call_helper, release_gil=True)
    if context.enable_nrt:
        library.add_linking_library(rtsys.library)
    entry_point = context.get_executable(library, description, part.environment)
    return part._replace(library=library, entry_point=entry_point, type_annotation=None, metadata=None)


def _is_plain(kind: Any, also: Any = types.Array) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(_is_plain(member, also) for member in kind)
    return isinstance(kind, (types.Number, types.Boolean, types.NoneType, also))
