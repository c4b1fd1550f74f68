"""The single instructions that the allocator is written in: atomics, lanes, integers and words.

Each is a plain Python function, which the simulator runs, and has an *emitter*: a function that
writes the instruction into compiled code.
Only these emitters differ between the GPU (`gpu`) and the CPU (`cpu`).
"""

from . import atomics, floats, foreign, integers, lanes, staging, words

__all__ = ["atomics", "floats", "foreign", "integers", "lanes", "staging", "words"]
