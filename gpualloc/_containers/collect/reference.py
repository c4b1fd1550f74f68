"""What a row's function sees: its argument `out`."""
# mypy: disable-error-code="empty-body"

from ..._compiler.declare.methods import method
from ..._compiler.declare.references import Reference
from ..._compiler.declare.roles import EachStagedItem, StagedItem
from . import stage


class Out(Reference, title="row's out", holds=stage.State):
    """`collect` describes it."""

    @method(stage.append)
    def append(self, *values: StagedItem) -> None: ...
    @method(stage.append)
    def extend(self, items: EachStagedItem) -> None: ...
    @method(stage.length)
    def __len__(self) -> int: ...
    @method(stage.spill_if_full)
    def _staged(self) -> None: ...
    @method(stage.lose)
    def _lose(self, lost: int) -> None: ...
