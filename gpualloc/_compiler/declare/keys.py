"""The roles of a table's keys and values. The key has the first column, and the value the last."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np import numpy_support

from ..link.signatures import llvm_type, numba_type
from ..values import items
from ..values import simulated_items as simulated
from ..values.arrays import host_address, item_pointer, load_item, unwrapped
from ..values.dtypes import numba_item
from ..values.handles import describe
from ..values.keys import MOST_WORDS, TEXT, TEXT_DTYPE, KeyWords, ValueBits, kind_of, width_of
from .roles import Proceed, Result, Role
from .types import ContainerType, Site

_I64 = ir.IntType(64)
_INFINITY = {32: 0x7F80_0000, 64: 0x7FF0_0000_0000_0000}
_NAN = {32: 0x7FC0_0000, 64: 0x7FF8_0000_0000_0000}


def _require_key(given: Any, element: Any, what: str) -> None:
    if numpy_support.as_dtype(element) != TEXT_DTYPE:
        items.require_item(given, element, what)
    elif not (isinstance(given, types.Array) and (given.dtype, given.ndim) == (types.uint8, 1)):
        raise TypeError(f"{what} must be a 1-d array of uint8, not {describe(given)}")


def require_items_of(dtype: np.dtype[Any], shape: Any, column: np.dtype[Any], what: str) -> None:
    """For the host: check that each item of an array can stand for one of a column."""
    if len(shape) != 1 + column.ndim or tuple(shape[1:]) != column.shape:
        wanted = ", ".join(["n", *map(str, column.shape)]) + "," * (not column.ndim)
        raise TypeError(f"{what} must have the shape ({wanted}), not {tuple(shape)}")
    items.require_item(numba_item(dtype, what), numba_item(column.base, what), what)


def _as_struct(builder: Any, kind: type, fields: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, fields, llvm_type(numba_type(kind)))


def _one_form(builder: Any, number: Any) -> Any:
    """A float's bits, the same for 0.0 and -0.0, and for all NaNs. `fastmath` cannot drop this."""
    word = ir.IntType(32 if isinstance(number.type, ir.FloatType) else 64)
    bits = builder.bitcast(number, word)
    size = builder.and_(bits, word((1 << word.width - 1) - 1))
    is_nan = builder.icmp_unsigned(">", size, word(_INFINITY[word.width]))
    bits = builder.select(is_nan, word(_NAN[word.width]), bits)
    return builder.select(cgutils.is_null(builder, size), size, bits)


class _Packing:
    """Emits a key's words, and whether they stand for exactly the value that was given."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder
        self.words, self.is_exact = [_I64(0)] * MOST_WORDS, cgutils.true_bit

    def add(self, offset: int, value: Any, given: Any, wanted: Any) -> None:
        context, builder = self._context, self._builder
        if isinstance(given, types.BaseTuple):
            for start, *part in items.with_parts(builder, value, given, wanted):
                self.add(offset + start, *part)
        elif isinstance(given, types.Record):
            self._add_stored(offset, builder.bitcast(value, cgutils.voidptr_t), given)
        elif isinstance(given, types.Array):
            size = numpy_support.as_dtype(wanted.dtype).itemsize
            for k, index in enumerate(np.ndindex(wanted.shape)):
                there = item_pointer(context, builder, given, value, list(map(_I64, index)))
                item = load_item(context, builder, given, there)
                self.add(offset + k * size, item, given.dtype, wanted.dtype)
        elif isinstance(wanted, types.Complex):
            part, parts = wanted.underlying_float, [value]
            if isinstance(given, types.Complex):
                given, parts = given.underlying_float, cgutils.unpack_tuple(builder, value, 2)
            for k, each in enumerate(parts):
                self.add(offset + k * part.bitwidth // 8, each, given, part)
        elif isinstance(wanted, types.CharSeq | types.UnicodeCharSeq):
            for k, letter in enumerate(cgutils.unpack_tuple(builder, value, wanted.count)):
                self._put(offset + k * letter.type.width // 8, letter)
        else:
            self._add_number(offset, value, given, wanted)

    def _add_stored(self, offset: int, address: Any, kind: Any) -> None:
        context, builder = self._context, self._builder
        for start, part in items.parts_of(kind):
            self._add_stored(offset + start, builder.gep(address, [_I64(start)]), part)
        if not items.parts_of(kind):
            there = builder.bitcast(address, context.get_data_type(kind).as_pointer())
            self.add(offset, context.unpack_value(builder, kind, there), kind, kind)

    def _add_number(self, offset: int, value: Any, given: Any, wanted: Any) -> None:
        context, builder = self._context, self._builder
        held = context.cast(builder, value, given, wanted)
        self._put(offset, _one_form(builder, held) if isinstance(wanted, types.Float) else held)
        if given == wanted or given == types.boolean:
            return
        if isinstance(given, types.Float):
            pairs = (value, given), (held, wanted)
            both = (_one_form(builder, context.cast(builder, *it, types.float64)) for it in pairs)
            is_exact = builder.icmp_signed("==", *both)
        else:
            wide = types.int64 if given.signed else types.uint64
            number = context.cast(builder, value, given, wide)
            is_exact = builder.icmp_signed("==", number, context.cast(builder, held, wanted, wide))
            if isinstance(wanted, types.Float):  # it may have been rounded up, out of range
                is_in_range = builder.fcmp_ordered("<", held, held.type(2.0 ** (64 - given.signed)))
                is_exact = builder.select(is_in_range, is_exact, cgutils.false_bit)
            elif wanted.signed != given.signed:
                is_exact = builder.and_(is_exact, builder.icmp_signed(">=", number, _I64(0)))
        self.is_exact = builder.and_(self.is_exact, is_exact)

    def _put(self, offset: int, bits: Any) -> None:
        shifted = self._builder.shl(self._builder.zext(bits, _I64), _I64(offset % 8 * 8))
        self.words[offset // 8] = self._builder.or_(self.words[offset // 8], shifted)


def _numbers_in(x: Any) -> Iterator[Any]:
    """A simulated value's Python numbers, whose comparisons are exact."""
    x = unwrapped(x)
    if isinstance(x, tuple | np.void) or np.ndim(x):
        for part in x:
            yield from _numbers_in(part)
    else:
        number = np.asarray(x).item()
        yield from (number.real, number.imag) if isinstance(number, int | float | complex) else ()


def _copy_in_one_form(target: Any, source: Any) -> None:
    for name in source.dtype.names or ():
        _copy_in_one_form(target[name], source[name])
    if source.dtype.kind == "c":
        _copy_in_one_form(target.real, source.real)
        _copy_in_one_form(target.imag, source.imag)
    elif not source.dtype.names:
        is_float = source.dtype.kind == "f"
        target[...] = np.where(np.isnan(source), np.nan, source + 0) if is_float else source


class _Key(Role):
    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        _require_key(given, kind.columns[0], what)
        return given

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        context, builder, element = site.context, site.builder, site.kind.columns[0]
        width = width_of(numpy_support.as_dtype(element))

        def key_of(words: list[Any], is_exact: Any) -> Any:
            all_words = cgutils.pack_array(builder, [*words, *[_I64(0)] * MOST_WORDS][:MOST_WORDS])
            fields = [all_words, _I64(width), builder.zext(is_exact, _I64)]
            return _as_struct(builder, KeyWords, fields)

        if width == TEXT:
            array = cgutils.create_struct_proxy(given)(context, builder, value)
            stride = _I64(1) if given.is_contig else builder.extract_value(array.strides, 0)
            words = [builder.ptrtoint(array.data, _I64), array.nitems, stride]
            return proceed(key_of(words, cgutils.true_bit))
        key = cgutils.alloca_once_value(builder, key_of([], cgutils.false_bit))
        has_the_shape = cgutils.true_bit
        for extent, right in items.extents_to_check(context, builder, value, given, element):
            has_the_shape = builder.and_(
                has_the_shape, builder.icmp_signed("==", extent, _I64(right))
            )
        with builder.if_then(has_the_shape, likely=True):
            (packing := _Packing(context, builder)).add(0, value, given, element)
            builder.store(key_of(packing.words, packing.is_exact), key)
        return proceed(builder.load(key))

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        self.check(simulated.simulated_type(value, what), container._kernel_type, what)
        dtype, words, is_exact = container._columns[0], np.zeros(MOST_WORDS, np.int64), True
        if dtype == TEXT_DTYPE:
            array = unwrapped(value)
            words[:3] = host_address(array), array.size, *array.strides
        else:
            try:
                with np.errstate(all="ignore"):
                    held = simulated.simulated_value(value, container._kernel_type.columns[0], what)
                _copy_in_one_form(np.ndarray(held.shape, held.dtype, words), held)
                pairs = zip(_numbers_in(value), _numbers_in(held[()]), strict=True)
                is_exact = all(a == b or (a != a and b != b) for a, b in pairs)
            except simulated.WrongShape:
                is_exact = False
        as_tuple: Any = tuple(words.tolist())
        return proceed(KeyWords(as_tuple, width_of(dtype), is_exact))


class _Value(Role):
    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        items.require_item(given, kind.columns[-1], what)
        return kind.columns[-1]

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        builder, dtype = site.builder, numpy_support.as_dtype(given)
        bits = builder.zext(builder.bitcast(value, ir.IntType(given.bitwidth)), _I64)
        fields = [bits, _I64(dtype.itemsize), _I64(kind_of(dtype))]
        return proceed(_as_struct(builder, ValueBits, fields))

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        held = simulated.simulated_value(value, container._kernel_type.columns[-1], what)
        bits = int.from_bytes(held.tobytes(), "little", signed=held.nbytes == 8)
        return proceed(ValueBits(bits, held.nbytes, kind_of(held.dtype)))


class _NoSubscript(Role):
    def check(self, given: Any, kind: Any, what: str) -> Any:
        raise TypeError(
            "a Dict has no d[key], since d[key] += x would race; use d.get(key, default) to read, "
            "and d.add(key, x) to add"
        )

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        self.check(value, container, what)


class _ValueOf(Result):
    def type_for(self, kind: ContainerType) -> Any:
        return kind.columns[-1]

    def emit(self, site: Site, result: Any) -> Any:
        kind = site.kind.columns[-1]
        bits = site.builder.trunc(result, ir.IntType(kind.bitwidth))
        return site.builder.bitcast(bits, site.context.get_value_type(kind))

    def simulate(self, container: Any, result: Any) -> Any:
        return np.array([result], np.int64).view(container._columns[-1])[0]


Key = Annotated[Any, _Key()]
"""The work gets its `KeyWords`."""
Value = Annotated[Any, _Value()]
"""A number of 4 or 8 bytes. The work gets its `ValueBits`."""
NoSubscript = Annotated[Any, _NoSubscript()]
ValueOf = Annotated[Any, _ValueOf()]
"""The value whose bits the work returns."""
