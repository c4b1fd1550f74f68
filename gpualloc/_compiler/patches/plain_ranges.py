"""Makes `for ... in range(...)` cheaper in a GPU's function that is given `collect`'s `out`.

Numba steps a range only if it has not ended, and NVVM keeps that test as several instructions in
each turn. Stepping it always does no harm, and leaves a loop that NVVM can count.
"""

from typing import Any

from numba.core import types
from numba.core.typing import signature

from ..declare.flow import Rewriter, has_part, operation_of
from ..declare.types import ContainerType
from ..link.registry import define
from ..link.signatures import targets_gpu
from .rewriting import after_inference


def _step(iterator: Any) -> Any:
    raise NotImplementedError("it is only ever compiled")


def _lower_step(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    state, pair = (
        context.make_helper(builder, *it) for it in ((*sig.args, *args), (sig.return_type,))
    )
    left, pair.first = builder.load(state.count), builder.load(state.iter)
    pair.second = builder.icmp_signed(">", left, left.type(0))
    builder.store(builder.sub(left, left.type(1), flags=["nsw"]), state.count)
    builder.store(builder.add(pair.first, state.step), state.iter)
    return pair._getvalue()


define(
    _step, lambda _, kind: signature(types.Pair(kind.yield_type, types.boolean), kind), _lower_step
)


def _stages_items(kind: Any) -> bool:
    return isinstance(kind, ContainerType) and "_staged" in kind.methods


@after_inference
class _StepRangesAlways:
    def __init__(self, state: Any) -> None:
        self._state = state
        is_ours = any(has_part(kind, _stages_items) for kind in state.args)
        self._applies = is_ours and targets_gpu(state.typingctx)

    def match(self, function: Any, block: Any, typemap: Any, call_types: Any) -> bool:
        for statement in block.body if self._applies else ():
            is_step = operation_of(statement) == "iternext"
            if is_step and isinstance(typemap[statement.value.value.name], types.RangeIteratorType):
                self._found = block, statement, typemap[statement.target.name]
                return True
        return False

    def apply(self) -> Any:
        block, statement, kind = self._found
        new = Rewriter(self._state, block, statement)
        new.call(_step, kind, statement.value.value.name, to=statement.target.name)
        return new.finish()
