"""The changes to numba-cuda-mlir that let its kernels take heaps and call shims.

None changes the code of a function that does not use gpualloc.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core import types as own
from numba_cuda_mlir import cuda
from numba_cuda_mlir._mlir import ir as mlir
from numba_cuda_mlir.descriptor import _ArgMarshaller
from numba_cuda_mlir.extending import refresh_registries, typeof_impl
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core import ir, ir_utils, rewrites, untyped_passes
from numba_cuda_mlir.numba_cuda.typing.typeof import _typeof_cuda_array_interface

from ..._primitives.gpu import BARE_MASK, SOUND_MASK
from ..link import gpu_units, units
from ..link.registry import MEANINGS
from ..patches import bool_arrays, dead_stores
from ..patches.large_blocks import too_large
from ..patches.rewriting import RULES
from ..patches.table import wrap
from ..runtime import DeviceNDArray
from ..values.handles import KernelArgument, refuse_captured
from . import calls
from .translation import Bridged, Iterable, original, translated

_CALL = re.compile(rf"call @({units.PREFIX}\w+)")
_TOO_MANY_REGISTERS = re.compile("OUT_OF_RESOURCES|too many resources")


class _Words(tuple[int, ...]):
    """What a launch gets for a heap. It copies tuples, so each type has a subclass."""

    kind: Any


@functools.cache
def _words_class(kind: Any) -> Any:
    return type("Words", (_Words,), {"kind": translated(kind)})


def _launchable(value: Any) -> Any:
    if isinstance(value, KernelArgument):
        return _words_class(value._numba_type_)(value._words_for("cuda"))
    if isinstance(value, tuple):
        parts = map(_launchable, value)
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


_ARGUMENTS = SimpleNamespace(prepare_args=lambda kind, value, **_: (kind, _launchable(value)))


def jit(function_or_signature: Any, options: dict[str, Any]) -> Any:
    extensions = [*(options.get("extensions") or ()), _ARGUMENTS]
    return cuda.jit(function_or_signature, **options | {"extensions": extensions})


class _RefuseCaptures:
    """The compiler types a global as it does an argument, so `typeof` cannot refuse one."""

    def match(self, function: Any, block: Any, *_: Any) -> bool:
        for statement in block.find_insts(ir.Assign):
            if isinstance(statement.value, ir.Global | ir.FreeVar):
                refuse_captured(statement.value.value)
        return False


def _typeof_array(array: Any, context: Any) -> Any:
    """numba-cuda's arrays, such as an export's, name a type that this compiler does not know."""
    return _typeof_cuda_array_interface(array.__cuda_array_interface__, context, array.dtype)


def _with_own_lane(operation: Any) -> Any:
    if (
        operation.name == "llvm.inline_asm"
        and operation.attributes["asm_string"].value == BARE_MASK
    ):
        operation.attributes["asm_string"] = mlir.StringAttr.get(SOUND_MASK, operation.context)
    return mlir.WalkResult.ADVANCE


def _with_units(create: Callable[[Any], Any], lowering: Any) -> Any:
    """A kernel's module has copies of its device functions, so it holds all the calls."""
    options = lowering.targetoptions
    made = Counter(_CALL.findall(str(lowering.mlir_module))) if not options.get("device") else {}
    if not made:
        return create(lowering)
    lowering.mlir_module.operation.walk(_with_own_lane)
    arch = options["chip"].replace("sm_", "compute_")
    if options.get("debug") or (options.get("_lto_explicit") and not options.get("lto")):
        lowering.link_external_item(cuda.PTXSource(gpu_units.ptx_to_link(made, arch)))
        return create(lowering)
    may_be_apart = gpu_units.can_link_apart(options.get("max_registers"))
    found = list(gpu_units.to_link(made, arch, bool(options.get("fastmath")), 3, may_be_apart))
    lowering._linked_ltoirs += [code for _, code, is_cubin in found if not is_cubin]
    linker = create(lowering)
    for symbol, code, is_cubin in found:
        if is_cubin:
            linker.add_cubin(code, symbol)
    return linker


def _with_loops(begin: Callable[..., None], lowering: Any, target: Any, value: Any) -> None:
    if isinstance(kind := lowering.get_numba_type(value.name), Iterable):
        lowering.store_var(target, calls.Loop(lowering, kind, lowering.load_var(value)))
    else:
        begin(lowering, target, value)


def _without_counting_words(fold: Callable[..., None], function: Any, args: Any) -> None:
    """`len(r)` would become the length of the tuple."""
    fold(function, [types.pyobject if isinstance(each, Bridged) else each for each in args])


class _Originals:
    """A function's map from variables to types, as the rules in `RULES` know types."""

    def __init__(self, typemap: Any) -> None:
        self._typemap, self._seen = typemap, dict[Any, Any]()

    def __getitem__(self, name: str) -> Any:
        self._seen[kind := original(self._typemap[name])] = self._typemap[name]
        return kind

    def __setitem__(self, name: str, kind: Any) -> None:
        if isinstance(kind, own.BaseTuple):  # of other variables
            kind = types.Tuple([self._seen.get(part) or translated(part) for part in kind])
        self._typemap[name] = translated(kind) if isinstance(kind, own.Type) else kind

    def values(self) -> list[Any]:
        return list(map(original, self._typemap.values()))


def _is_ours(kind: Any) -> bool:
    return "gpualloc " in str(kind) or getattr(kind, "typing_key", None) in MEANINGS


def _naming_the_largest_block(launch: Callable[..., Any], marshaller: Any, *args: Any) -> Any:
    try:
        return launch(marshaller, *args)
    except Exception as error:
        if _ARGUMENTS not in marshaller._extensions or not _TOO_MANY_REGISTERS.search(str(error)):
            raise
        raise too_large(min(marshaller._dispatcher.get_max_threads_per_block().values())) from None


def _add_rule(rule: type) -> None:
    class Rewrite(rule, rewrites.Rewrite):  # type: ignore[misc]
        def __init__(self, state: Any) -> None:
            self._originals = _Originals(state.typemap)
            self._applies = any(map(_is_ours, state.typemap.values()))
            known = {"typingctx": state.typingctx, "calltypes": state.calltypes}
            known |= {"own_typemap": state.typemap, "args": state.args}
            super().__init__(SimpleNamespace(typemap=self._originals, **known))

        def match(self, function: Any, block: Any, _: Any, call_types: Any) -> Any:
            return self._applies and super().match(function, block, self._originals, call_types)

    rewrites.register_rewrite("after-inference")(Rewrite)


typeof_impl.register(KernelArgument)(lambda heap, context: translated(heap._numba_type_))
typeof_impl.register(_Words)(lambda words, context: words.kind)
typeof_impl.register(DeviceNDArray)(_typeof_array)
wrap(MLIRLower, "_create_resolved_linker", _with_units)
wrap(MLIRLower, "lower_getiter_expr_assign", _with_loops)
wrap(untyped_passes, "rewrite_semantic_constants", _without_counting_words)
wrap(_ArgMarshaller, "_call_impl", _naming_the_largest_block)
bool_arrays.allow(types)
dead_stores.protect(ir_utils, ir)
for _rule in (_RefuseCaptures, *RULES):
    _add_rule(_rule)
calls.define_all()
refresh_registries(include_uninitialized_cuda=False)
