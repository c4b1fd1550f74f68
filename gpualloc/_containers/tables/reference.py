"""What kernels see of a `Dict`, a `Set` and an `Index`. Each call is atomic."""
# mypy: disable-error-code="empty-body"

from ..._compiler.declare.keys import Key, NoSubscript, Value, ValueOf
from ..._compiler.declare.methods import method
from ..._compiler.declare.references import Reference
from . import work


class DictReference(Reference, title="Dict", words=2, is_owned=True):
    @method(work.set_value)
    def __setitem__(self, key: Key, x: Value) -> None: ...
    @method(None)
    def __getitem__(self, key: NoSubscript) -> None: ...
    @method(work.contains)
    def __contains__(self, key: Key) -> bool: ...
    @method(work.get)
    def get(self, key: Key, default: Value) -> ValueOf:
        """In a kernel: the key's value, or `default` if the key is not there."""

    @method(work.set_default)
    def setdefault(self, key: Key, x: Value) -> ValueOf:
        """In a kernel: give a new key the value `x`, and return the key's value."""

    @method(work.add)
    def add(self, key: Key, x: Value) -> None:
        """In a kernel: add `x` to the key's value. A new key gets `x`."""

    @method(work.lower)
    def min(self, key: Key, x: Value) -> None:
        """In a kernel: keep the lower of `x` and the key's value. A new key gets `x`."""

    @method(work.raise_)
    def max(self, key: Key, x: Value) -> None:
        """In a kernel: keep the higher of `x` and the key's value. A new key gets `x`."""

    @method(work.remove)
    def remove(self, key: Key) -> bool:
        """In a kernel: remove a key, and return whether it was there."""


class SetReference(Reference, title="Set", words=2, is_owned=True):
    @method(work.contains)
    def __contains__(self, key: Key) -> bool: ...
    @method(work.enter)
    def add(self, key: Key) -> bool:
        """In a kernel: add a key. Of the threads that add a new one, exactly one gets True."""

    @method(work.remove)
    def remove(self, key: Key) -> bool:
        """In a kernel: remove a key, and return whether it was there."""


class IndexReference(Reference, title="Index", words=2, is_owned=True):
    @method(work.contains)
    def __contains__(self, key: Key) -> bool: ...
    @method(work.number)
    def add(self, key: Key) -> int:
        """In a kernel: the key's number. A new key gets the next, or -1 if it is dropped."""

    @method(work.get_number)
    def get(self, key: Key) -> int:
        """In a kernel: the key's number, or -1 if the key is not there."""
