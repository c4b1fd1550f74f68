"""What `items` compiles, as the simulator runs it."""

from typing import Any

import numpy as np
from numba.core import types
from numba.np import numpy_support
from numpy.typing import NDArray

from .arrays import host_address, simulated_array, unwrapped
from .dtypes import numba_item
from .items import require_item


class WrongShape(Exception):
    """An array does not have a vector's shape. Its arguments are an extent and the right one."""


class _Spare(np.recarray):
    """Holds the record that stands in for a missing one."""


def simulated_type(x: Any, what: str) -> Any:
    """The type that a compiler would see, or else the name of the value's class."""
    x = unwrapped(x)
    if hasattr(type(x), "_kernel_type"):
        return x._kernel_type
    if isinstance(x, tuple):
        return types.BaseTuple.from_types([simulated_type(part, what) for part in x])
    if isinstance(x, np.ndarray):
        layout = "C" if x.flags.c_contiguous else "A"
        return types.Array(
            numba_item(x.dtype, what), x.ndim, layout, readonly=not x.flags.writeable
        )
    if isinstance(x, int | float | complex | np.number | np.bool_ | np.void | np.datetime64):
        return numpy_support.from_dtype(np.asarray(x).dtype)
    return types.none if x is None else types.Opaque(type(x).__name__)


def simulated_value(x: Any, element: Any, what: str) -> NDArray[Any]:
    """As `require_item` and `read_value`: a copy of `x`."""
    require_item(simulated_type(x, what), element, what)
    _assign(value := np.zeros((), numpy_support.as_dtype(element)), x)
    return value


def _assign(place: NDArray[Any], x: Any) -> None:
    if isinstance(x, tuple):
        keys: Any = [(k, ...) for k in range(len(x))] if place.ndim else place.dtype.names
        for key, part in zip(keys, x, strict=True):
            _assign(place[key], part)
    else:
        given = np.asarray(unwrapped(x))
        require_shape(given.shape, place.shape)
        place[...] = given.astype(place.dtype)


def require_shape(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    for pair in zip(shape, wanted, strict=True):
        if pair[0] != pair[1]:
            raise WrongShape(*pair)


def simulated_put(address: int, values: NDArray[Any]) -> bool:
    """Write an item or a sequence. Returns whether none was left out."""
    if address != 0:
        simulated_array(address, values.shape, values.dtype)[...] = values
    return address != 0 or values.size == 0


def simulated_get(address: int, dtype: np.dtype[Any]) -> Any:
    if address != 0:
        return simulated_array(address, (1,), dtype)[0]
    spare = np.zeros(1, dtype)
    return (spare.view(_Spare) if dtype.names else spare)[0]


def simulated_copy(address: int, dtype: np.dtype[Any]) -> Any:
    def as_tuples(item: Any) -> Any:
        return tuple(map(as_tuples, item)) if np.ndim(item) else item

    if address == 0:
        return as_tuples(simulated_get(0, dtype))
    return as_tuples(simulated_array(address, (1,), dtype).copy()[0])


def simulated_address(x: Any) -> int | None:
    """The address of an array or a record, and None for anything else."""
    if isinstance(x := unwrapped(x), np.void):
        return 0 if isinstance(x.base, _Spare) else int(np.asarray(x).ctypes.data)
    return host_address(x) if isinstance(x, np.ndarray) else None
