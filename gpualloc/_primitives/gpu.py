"""The primitives as PTX instructions, for compute capability 7.5 and up."""

import functools
from typing import Any

from llvmlite import ir

from .instruction import call_external

_I32, _I64 = ir.IntType(32), ir.IntType(64)
ADDRESS_SPACE = 1
"""NVVM's number for global memory. With it, an access need not test for shared or local memory."""
_SHARED_SPACE = 3
_CONSTRAINT = {32: "r", 64: "l"}
_WEAK_ORDERS = {"consume": "relaxed.gpu", "cached": "relaxed.cta"}
_ARITHMETIC = {"add": "add.u", "min": "min.u", "max": "max.u"}
_ARITHMETIC |= {"float_add": "add.f", "signed_min": "min.s", "signed_max": "max.s"}


def _ptx(builder: Any, text: str, result: Any, *args: Any, may_copy: bool = False) -> Any:
    """One instruction that the compiler may not drop or move across memory accesses.

    Unless it `may_copy` it, the compiler seldom unrolls a loop that has the instruction.
    """
    outputs = () if isinstance(result, ir.VoidType) else getattr(result, "elements", [result])
    constraints = ["=" + _CONSTRAINT[output.width] for output in outputs]
    constraints += [_CONSTRAINT[arg.type.width] for arg in args] + ["~{memory}"]
    signature = ir.FunctionType(result, [arg.type for arg in args])
    assembly = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=True)
    return builder.call(assembly, args, attrs=() if may_copy else ("convergent",))


def pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer(ADDRESS_SPACE))


def access(builder: Any, operation: str, bits: int, order: str, address: Any, *values: Any) -> Any:
    scope = _WEAK_ORDERS.get(order, f"{order}.gpu") + ".global"
    if order == "system":
        scope = "acquire.sys" if operation == "load" else "release.sys"
    return _access(builder, operation, bits, scope, address, *values)


def access_anywhere(
    builder: Any, operation: str, bits: int, order: str, address: Any, *values: Any
) -> Any:
    """As `access`, where the address may also be in a block's shared memory."""
    return _access(builder, operation, bits, f"{order}.gpu", address, *values)


def _access(builder: Any, operation: str, bits: int, scope: str, address: Any, *values: Any) -> Any:
    word = ir.IntType(bits)
    if operation == "load":
        return _ptx(builder, f"ld.{scope}.b{bits} $0, [$1];", word, address)
    if operation == "store":
        return _ptx(builder, f"st.{scope}.b{bits} [$0], $1;", ir.VoidType(), address, *values)
    if operation == "reduce":
        return _ptx(builder, f"red.{scope}.add.u{bits} [$0], $1;", ir.VoidType(), address, *values)
    name = _ARITHMETIC.get(operation, f"{operation}.b")
    operands = "$2, $3" if operation == "cas" else "$2"
    text = f"atom.{scope}.{name}{bits} $0, [$1], {operands};"
    return _ptx(builder, text, word, address, *values)


def new_room(builder: Any, nbytes: int, threads: int) -> Any:
    """The address of the warp's part of some shared memory, in a block of that many threads."""
    kind, module = ir.ArrayType(ir.IntType(8), nbytes * threads // 32), builder.module
    memory = ir.GlobalVariable(module, kind, module.get_unique_name("room"), _SHARED_SPACE)
    memory.linkage, memory.initializer, memory.align = "internal", kind(ir.Undefined), 16
    warp = builder.lshr(_special_register(builder, "tid.x"), _I32(5))
    start = builder.add(builder.ptrtoint(memory, _I32), builder.mul(warp, _I32(nbytes)))
    return builder.zext(start, _I64)


def room_pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer(_SHARED_SPACE))


def read_pair(builder: Any, address: Any) -> list[Any]:
    text, pair = "ld.volatile.shared.v2.b64 {$0, $1}, [$2];", ir.LiteralStructType([_I64] * 2)
    words = _ptx(builder, text, pair, builder.trunc(address, _I32), may_copy=True)
    return [builder.extract_value(words, k) for k in range(2)]


def write_pair(builder: Any, address: Any, *words: Any) -> None:
    text = "st.volatile.shared.v2.b64 [$0], {$1, $2};"
    _ptx(builder, text, ir.VoidType(), builder.trunc(address, _I32), *words)


def fence_in_warp(builder: Any) -> None:
    _ptx(builder, "fence.acq_rel.cta;", ir.VoidType())


def prefetch(builder: Any, address: Any) -> None:
    _ptx(builder, "prefetch.global.L2 [$0];", ir.VoidType(), address)


def load_four(builder: Any, address: Any) -> list[Any]:
    text = "ld.relaxed.gpu.global.v4.b32 {$0, $1, $2, $3}, [$4];"
    words = _ptx(builder, text, ir.LiteralStructType([_I32] * 4), address)
    return [builder.extract_value(words, k) for k in range(4)]


def load_pair(builder: Any, order: str, address: Any) -> list[Any]:
    text = (
        f"{{ .reg .b128 both; ld.{order}.gpu.global.b128 both, [$2]; mov.b128 {{$0, $1}}, both; }}"
    )
    words = _ptx(builder, text, ir.LiteralStructType([_I64] * 2), address)
    return [builder.extract_value(words, k) for k in range(2)]


def store_pair(builder: Any, address: Any, *words: Any) -> None:
    text = "{ .reg .b128 both; mov.b128 both, {$1, $2}; st.relaxed.gpu.global.b128 [$0], both; }"
    _ptx(builder, text, ir.VoidType(), address, *words)


def fence_acq_rel(builder: Any) -> None:
    _ptx(builder, "fence.acq_rel.gpu;", ir.VoidType())


BARE_MASK = "activemask.b32 $0;"
SOUND_MASK = "{ .reg .b32 own; mov.u32 own, %lanemask_eq; activemask.b32 $0; or.b32 $0, $0, own; }"
"""The lane's own bit changes nothing. But ptxas 13.0 takes a bare `activemask` to be the same in
all lanes that run together, also after lanes from two calls have met. A collective then waits for
one lane's mask only, which can hang or pass on a wrong value."""


def warp_size(builder: Any) -> Any:
    return _I32(32)


def lane_number(builder: Any) -> Any:
    return builder.and_(_special_register(builder, "tid.x"), _I32(31))


def active_lanes(builder: Any) -> Any:
    return _ptx(builder, SOUND_MASK, _I32)


def lanes_below(builder: Any) -> Any:
    return _special_register(builder, "lanemask.lt")


def match_any(builder: Any, warp: Any, value: Any) -> Any:
    return _ptx(builder, f"match.any.sync.b{value.type.width} $0, $2, $1;", _I32, warp, value)


match_any64 = match_any


def shuffle(builder: Any, warp: Any, value: Any, lane: Any) -> Any:
    return _ptx(builder, "shfl.sync.idx.b32 $0, $2, $3, 31, $1;", _I32, warp, value, lane)


def from_below(builder: Any, value: Any, distance: Any) -> Any:
    text = "{ .reg .pred p; shfl.sync.up.b32 $0|p, $1, $2, 0, -1; selp.b32 $0, $0, 0, p; }"
    return _ptx(builder, text, _I32, value, distance)


def ballot(builder: Any, warp: Any, vote: Any) -> Any:
    text = "{ .reg .pred p; setp.ne.b32 p, $2, 0; vote.sync.ballot.b32 $0, p, $1; }"
    return _ptx(builder, text, _I32, warp, builder.zext(vote, _I32))


def sync_lanes(builder: Any, warp: Any) -> None:
    _ptx(builder, "bar.warp.sync $0;", ir.VoidType(), warp)


def sync_block(builder: Any) -> None:
    _ptx(builder, "barrier.sync 0;", ir.VoidType())


def pause(builder: Any) -> None:
    _ptx(builder, "nanosleep.u32 200;", ir.VoidType())


def sleep(builder: Any) -> None:
    _ptx(builder, "nanosleep.u32 30000;", ir.VoidType())


def milliseconds(builder: Any) -> Any:
    nanoseconds = _ptx(builder, "mov.u64 $0, %globaltimer;", _I64)
    return builder.trunc(builder.lshr(nanoseconds, _I64(20)), _I32)


def pinned(builder: Any, value: Any) -> Any:
    """A copy of an integer, or of nested tuples of them, that the compiler cannot see through."""
    if isinstance(value.type, ir.IntType):
        return _ptx(builder, f"mov.b{value.type.width} $0, $1;", value.type, value)
    for k in range(len(value.type.elements)):
        value = builder.insert_value(value, pinned(builder, builder.extract_value(value, k)), k)
    return value


def entropy(builder: Any) -> Any:
    # The clocks of different multiprocessors run nearly in step, so each gets its own offset.
    # Its number is read with inline PTX, so that the compiler does not keep it in a register.
    offset = builder.mul(_ptx(builder, "mov.u32 $0, %smid;", _I32), _I32(40503))
    return builder.add(_ptx(builder, "mov.u32 $0, %clock;", _I32), offset)


def thread_number(builder: Any) -> Any:
    number = _I64(0)
    for index, extent in (("ctaid", "nctaid"), ("tid", "ntid")):
        for axis in "zyx":
            size = builder.zext(_special_register(builder, f"{extent}.{axis}"), _I64)
            place = builder.zext(_special_register(builder, f"{index}.{axis}"), _I64)
            number = builder.add(builder.mul(number, size), place)
    return number


def grid_threads(builder: Any) -> Any:
    sizes = (
        _special_register(builder, f"{n}.{axis}") for n in ("nctaid", "ntid") for axis in "xyz"
    )
    return functools.reduce(builder.mul, (builder.zext(size, _I64) for size in sizes))


def index_along_x(builder: Any) -> Any:
    block, size, thread = (
        builder.zext(_special_register(builder, f"{name}.x"), _I64)
        for name in ("ctaid", "ntid", "tid")
    )
    return builder.add(builder.mul(block, size), thread)


def _special_register(builder: Any, name: str) -> Any:
    return call_external(builder, f"llvm.nvvm.read.ptx.sreg.{name}", _I32)
