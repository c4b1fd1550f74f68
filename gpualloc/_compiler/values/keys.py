"""A table's keys and values, as the words that its work gets."""

from typing import NamedTuple

import numpy as np

MOST_WORDS = 8
Words = tuple[int, int, int, int, int, int, int, int]
TEXT_DTYPE = np.dtype("S1")
"""It stands for `bytes` among a container's columns."""
NARROW, TEXT = 0, -2
SIGNED, UNSIGNED, FLOAT = range(3)


class KeyWords(NamedTuple):
    words: Words
    """Its bytes, with zeros for padding, no -0.0, and only one NaN. For TEXT they are instead an
    array's address, length and stride."""
    width: int
    """NARROW for a key of one word, TEXT for `bytes`, and otherwise its number of words."""
    is_exact: int
    """Whether the table's dtype holds the very key that was given."""


class ValueBits(NamedTuple):
    bits: int
    """A value of four bytes has the low half."""
    nbytes: int
    kind: int
    """SIGNED, UNSIGNED or FLOAT."""


def width_of(dtype: np.dtype[np.generic]) -> int:
    if dtype == TEXT_DTYPE:
        return TEXT
    return NARROW if dtype.itemsize <= 8 else -(-dtype.itemsize // 8)


def kind_of(dtype: np.dtype[np.generic]) -> int:
    return {"i": SIGNED, "u": UNSIGNED, "f": FLOAT}[dtype.kind]
