"""Sizes in bytes, read from and written as text."""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

_TEXT = re.compile(r"(?P<number>(\d+(_\d+)*(\.\d*)?|\.\d+)(e\+?\d{1,2})?)\s*(?P<unit>[a-z]*|%)")
_UNITS = dict.fromkeys(("", "b", "byte", "bytes"), 1) | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def integer(value: Any, name: str) -> int:
    """`value` as an int, or a TypeError that names the argument."""
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    if getattr(value, "ndim", 0):
        raise TypeError(f"{name} must be an integer, not an array of shape {tuple(value.shape)}")
    raise TypeError(f"{name} must be an integer, not {type(value).__name__} ({value!r})")


def parse_size(size: Any, name: str, share_of: Callable[[Fraction], int] | None = None) -> int:
    """Bytes from an integer or from text. `share_of` gives percentages their meaning."""
    if not isinstance(size, str):
        nbytes = integer(size, name)
        if nbytes < 0:
            raise ValueError(f"{name} cannot be negative, but is {nbytes}")
        return nbytes

    text = size.strip().lower()
    found = _TEXT.fullmatch(text)
    if found is None:
        raise ValueError(f"cannot read {name} {size!r}: {_what_is_unclear(text)}")
    number, unit = Fraction(found["number"].replace("_", "")), found["unit"]
    if unit == "%" and share_of is not None:
        if not 0 < number <= 100:
            raise ValueError(f"{name} {size!r} must be above 0% and at most 100%")
        return share_of(number / 100)
    if unit not in _UNITS:
        raise ValueError(
            f"cannot read {name} {size!r}: unknown unit {unit!r}; "
            "use B, KiB, MiB, GiB, TiB (powers of 1024) or kB, MB, GB, TB (powers of 1000)"
        )
    if _UNITS[unit] == 1 and number.denominator != 1:
        raise ValueError(f"{name} {size!r} is not a whole number of bytes; is the unit missing?")
    return int(number * _UNITS[unit])


def _what_is_unclear(text: str) -> str:
    if not text:
        return "it is empty"
    if "," in text:
        return "a comma could mark decimals or thousands; write '1.5GB' or '1_500MB'"
    if text.startswith("-"):
        return "it is negative"
    return "expected one number and a unit, such as '512MiB' or '1.5 GB'"


def round_up(nbytes: int, multiple: int) -> int:
    return -(-nbytes // multiple) * multiple


def format_size(nbytes: int) -> str:
    """A size for people: '48 B', '1.50 MiB'."""
    power = min((abs(nbytes) or 1).bit_length() - 1, 40) // 10
    if power == 0:
        return f"{nbytes} B"
    return f"{nbytes / 1024**power:.2f} {'KMGT'[power - 1]}iB"
