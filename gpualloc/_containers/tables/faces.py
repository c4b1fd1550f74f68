"""`Dict`, `Set` and `Index`, as the host makes and reads them."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..._compiler.values.dtypes import item_dtype, numba_item
from ..._compiler.values.simulated_items import simulated_value
from ..._engine.engine import HeapArgument
from . import bulk
from .owner import Table
from .reference import DictReference, IndexReference, SetReference


def _on_the_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.copy_to_host()


def _hashable(item: Any) -> Any:
    item = item.tolist() if isinstance(item, np.ndarray) else item
    return tuple(map(_hashable, item)) if isinstance(item, list | tuple) else item


class Dict(Table, DictReference):
    """A hash table of keys and values, which any number of threads use at once.

    Pass it to kernels, where it has `d[key] = x`, `key in d`, and the methods that say so below.
    It grows in the middle of a kernel. On the host, `len(d)` is the number of keys.

    Args:
        h: The heap that holds it.
        key: A number type, a vector or record dtype of up to 64 bytes, or `bytes`.
        value: An integer or float type of 32 or 64 bits.
        capacity: The number of keys to make room for, which only saves the time of growing.

    Raises:
        HeapExhaustedError: The heap has no room for it.
        TypeError: A table cannot have such keys or values.

    Example:
        @cuda.jit
        def count(d, keys):
            i = cuda.grid(1)
            if i < keys.size:
                d.add(keys[i], 1)

        count[blocks, 256](d := Dict(h, np.int64, np.int64), keys)
        different, counts = d.items()
    """

    def __init__(self, h: HeapArgument, key: Any, value: DTypeLike, *, capacity: int = 0) -> None:
        dtype = item_dtype(value, "Dict's value")
        if dtype.kind not in "iuf" or dtype.itemsize not in (4, 8):
            raise TypeError(
                f"Dict(): value must be an integer or a float of 32 or 64 bits, not {dtype}; "
                "for anything else store an address, or use an Index and arrays"
            )
        super().__init__(h, key, dtype, capacity=capacity)

    def items(self, *, partial: bool = False) -> tuple[Any, Any]:
        """Copy the keys and their values into arrays. It takes and raises what `keys` does.

        Returns:
            `(keys, values)`.
        """
        keys, values = self._export(partial, with_values=True)
        return keys, values

    def to_dict(self, *, partial: bool = False) -> dict[Any, Any]:
        """Copy it to the host. It takes and raises what `keys` does.

        Returns:
            A Python dict, in which a vector or a record has become a tuple.
        """
        keys, values = self.items(partial=partial)
        if isinstance(keys, tuple):
            offsets, data = _on_the_host(keys[0]).tolist(), _on_the_host(keys[1]).tobytes()
            keys = [data[start:stop] for start, stop in itertools.pairwise(offsets)]
        else:
            keys = _hashable(_on_the_host(keys))
        return dict(zip(keys, _on_the_host(values).tolist(), strict=True))

    def update(self, keys: Any, values: Any, *, partial: bool = False, stream: Any = None) -> None:
        """Set each key's value, all at once. A key that is given twice gets either value.

        Args:
            keys: An array of any library, on the host or the GPU. For `bytes` it is a pair
                `(offsets, values)`, or a list of `bytes`.
            values: Such an array, with a value for each key.
            partial: Whether to return even if some keys were dropped or refused.
            stream: The stream to wait for and work on. The default is to wait for all.

        Raises:
            HeapExhaustedError: Keys were dropped. The others have been added.
            InvalidKeyError: The dtype cannot hold a key exactly. The others have been added.
            TypeError: An array has the wrong dtype or shape.
            ValueError: The arrays differ in length.
        """
        self._for_each(bulk.SET, "update", keys, stream, values, partial=partial)

    def lookup(self, keys: Any, default: Any, *, stream: Any = None) -> Any:
        """Find the values of an array of keys, which is as for `update`.

        Returns:
            An array with each key's value, or `default` where the key is not there.
        """
        dtype = self._columns[1]
        x = simulated_value(default, numba_item(dtype, "lookup"), "lookup(): default")[()]
        return self._for_each(bulk.GET, "lookup", keys, stream, x, dtype)


class Set(Table, SetReference):
    """A hash table of keys alone. It takes the arguments of a `Dict`, but for `value`.

    In a kernel it has `key in s`, `add` and `remove`.
    """

    def __init__(self, h: HeapArgument, key: Any, *, capacity: int = 0) -> None:
        super().__init__(h, key, capacity=capacity)

    def update(self, keys: Any, *, partial: bool = False, stream: Any = None) -> None:
        """Add an array of keys, as `Dict.update` does."""
        self._for_each(bulk.ENTER, "update", keys, stream, partial=partial)

    def contains(self, keys: Any, *, stream: Any = None) -> Any:
        """Look for an array of keys.

        Returns:
            An array of bools, which say whether each is there.
        """
        return self._for_each(bulk.CONTAINS, "contains", keys, stream, result=bool)


class Index(Table, IndexReference):
    """A hash table that numbers its keys. It takes the arguments of a `Dict`, but for `value`.

    The numbers are 0 to `len(index) - 1`, with no gaps, and never change. In a kernel it has
    `key in index`, `add` and `get`.
    """

    _is_index = True

    def __init__(self, h: HeapArgument, key: Any, *, capacity: int = 0) -> None:
        super().__init__(h, key, capacity=capacity)

    def update(self, keys: Any, *, partial: bool = False, stream: Any = None) -> Any:
        """Add an array of keys, as `Dict.update` does. The new ones are numbered in no set order.

        Returns:
            An int64 array with each key's number. With `partial`, a key that was lost has -1.
        """
        return self._for_each(bulk.NUMBER, "update", keys, stream, 0, np.int64, partial)

    def lookup(self, keys: Any, *, stream: Any = None) -> Any:
        """Find the numbers of an array of keys.

        Returns:
            An int64 array with each key's number, or -1 where the key is not there.
        """
        return self._for_each(bulk.GET_NUMBER, "lookup", keys, stream, result=np.int64)
