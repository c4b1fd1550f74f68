"""Small operations on unsigned integers, mostly of 32 bits, the same on GPU and CPU."""

from typing import Any

from llvmlite import ir

from .instruction import I32, instruction

_MASK = 0xFFFF_FFFF
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ZERO_IS_UNDEFINED = ir.IntType(1)(1)


@instruction(lambda _, builder, x: x)
def narrow(x: I32) -> I32:
    """Cut `x`, which must fit, back to 32 bits.

    Numba widens all arithmetic to 64 bits, and such a value takes two of a GPU's registers.
    """
    return x


@instruction(lambda _, builder, x: x)
def wrap(x: int) -> int:
    """Let `x` overflow 64 bits in Python as it does in compiled code."""
    return (x + (1 << 63)) % (1 << 64) - (1 << 63)


@instruction(lambda _, builder, x: builder.ctpop(x))
def count_bits(x: I32) -> I32:
    return (x & _MASK).bit_count()


@instruction(lambda _, builder, x: builder.cttz(x, _ZERO_IS_UNDEFINED))
def lowest_bit(x: I32) -> I32:
    """The index of the lowest set bit. `x` is not 0."""
    return (x & -x).bit_length() - 1


@instruction(lambda _, builder, x: builder.sub(_I32(31), builder.ctlz(x, _ZERO_IS_UNDEFINED)))
def highest_bit(x: I32) -> I32:
    """The index of the highest set bit. `x` is not 0."""
    return (x & _MASK).bit_length() - 1


def _emit_log2(_: Any, builder: Any, x: Any) -> Any:
    zeros = builder.ctlz(builder.or_(x, _I64(1)), _ZERO_IS_UNDEFINED)
    return builder.sub(_I32(63), builder.trunc(zeros, _I32))


@instruction(_emit_log2)
def log2(x: int) -> I32:
    """Of 64 bits, rounded down, and 0 for 0."""
    return (x | 1).bit_length() - 1


@instruction(lambda _, builder, x, n: builder.shl(x, n))
def shift_left(x: I32, n: I32) -> I32:
    """Shift left by `n`, which must be below 32."""
    return x << n


@instruction(lambda _, builder, x, n: builder.lshr(x, n))
def shift_right(x: I32, n: I32) -> I32:
    """Shift right by `n`, which must be below 32, filling with zeros."""
    return (x & _MASK) >> n


@instruction(lambda _, builder, x, y: builder.mul(builder.zext(x, _I64), builder.zext(y, _I64)))
def wide_product(x: I32, y: I32) -> int:
    return (x & _MASK) * y


@instruction(lambda _, builder, x, y: builder.udiv(x, y))
def divide(x: I32, y: I32) -> I32:
    return (x & _MASK) // y


@instruction(lambda _, builder, x, y: builder.select(builder.icmp_unsigned("<", x, y), x, y))
def smaller(x: I32, y: I32) -> I32:
    return x if x & _MASK < y & _MASK else y


@instruction(lambda _, builder, x: builder.lshr(builder.mul(x, _I32(0x9E37_79B1)), _I32(16)))
def scramble(x: I32) -> I32:
    """A 16-bit multiplicative hash."""
    return ((x * 0x9E37_79B1) & _MASK) >> 16


def _emit_shift_in(_: Any, builder: Any, low: Any, high: Any, bits: Any, nbytes: Any) -> list[Any]:
    n = builder.mul(nbytes, _I64(8))

    def joined(lower: Any, upper: Any) -> Any:
        kept = builder.lshr(builder.lshr(lower, builder.sub(n, _I64(1))), _I64(1))  # n may be 64
        return builder.or_(kept, builder.shl(upper, builder.sub(_I64(64), n)))

    return [joined(low, high), joined(high, bits)]


@instruction(_emit_shift_in)
def shift_in(low: int, high: int, bits: int, nbytes: int) -> tuple[int, int]:
    """Shift two 64-bit words right by 1 to 8 bytes. The low bytes of `bits` fill the top."""
    whole = (
        sum(word % (1 << 64) << 64 * k for k, word in enumerate((low, high, bits))) >> 8 * nbytes
    )
    return whole % (1 << 64), (whole >> 64) % (1 << 64)
