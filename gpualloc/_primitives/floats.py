"""Operations on floats, which take and give bits."""

import struct
from typing import Any

import numpy as np
from llvmlite import ir

from .instruction import I32, instruction

_I32, _I64, _FLOAT, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


def _emit_widen(_: Any, builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.fpext(builder.bitcast(bits, _FLOAT), _DOUBLE), _I64)


@instruction(_emit_widen)
def widen_float(bits: I32) -> int:
    """From a float32 to a float64."""
    return int(struct.unpack("q", struct.pack("d", *struct.unpack("f", struct.pack("I", bits))))[0])


def _emit_as_float(_: Any, builder: Any, value: Any, width: Any) -> Any:
    single = builder.zext(builder.bitcast(builder.sitofp(value, _FLOAT), _I32), _I64)
    double = builder.bitcast(builder.sitofp(value, _DOUBLE), _I64)
    return builder.select(builder.icmp_signed("==", width, _I32(4)), single, double)


@instruction(_emit_as_float)
def as_float(value: int, width: I32) -> int:
    """From an integer to a float of 4 or 8 bytes."""
    return int.from_bytes(
        struct.pack("f" if width == 4 else "d", value), "little", signed=width == 8
    )


def _emit_add(_: Any, builder: Any, one: Any, other: Any, width: Any) -> Any:
    singles = (builder.bitcast(builder.trunc(each, _I32), _FLOAT) for each in (one, other))
    single = builder.zext(builder.bitcast(builder.fadd(*singles), _I32), _I64)
    double = builder.fadd(*(builder.bitcast(each, _DOUBLE) for each in (one, other)))
    is_single = builder.icmp_signed("==", width, _I32(4))
    return builder.select(is_single, single, builder.bitcast(double, _I64))


@instruction(_emit_add)
def add_floats(one: int, other: int, width: I32) -> int:
    """The sum of two floats of 4 or 8 bytes."""
    floats = np.array([one, other], np.int64).view(f"f{width}")[:: 8 // width]
    with np.errstate(all="ignore"):
        return int.from_bytes((floats[0] + floats[1]).tobytes(), "little", signed=width == 8)
