"""Random programs on a small heap, against a dict of what each block should hold."""

import numpy as np
import pytest
import threads
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gpualloc import InvalidFreeError

sizes = st.one_of(
    st.integers(0, 600), st.integers(2000, 4200), st.integers(0, 700_000), st.just(2**21)
)
picks = st.integers(0, 1000)
has_blocks = precondition(lambda self: self.contents)


class Program(RuleBasedStateMachine):
    def __init__(self, h):
        super().__init__()
        self.h, self.contents, self.random = h, {}, np.random.default_rng(0)
        h.reset()

    def pick(self, number):
        return list(self.contents)[number % len(self.contents)]

    def adopt(self, p, size, largest_before, kept=b""):
        """Note a new block, which must be there exactly when the heap had room."""
        p = int(p)
        if largest_before is not None:
            assert (p != 0) == (max(size, 1) <= largest_before)
        if p:
            assert p not in self.contents and p % 16 == 0
            assert self.h.read(p, len(kept), np.uint8).tobytes() == kept
            self.contents[p] = self.random.bytes(size)
            self.h.write(p, self.contents[p])

    def largest(self):
        return self.h.occupancy().largest_free_block

    @rule(size=sizes)
    def malloc(self, size):
        largest = self.largest()
        self.adopt(threads.malloc(self.h, size)[0], size, largest)

    @rule(size=sizes)
    def calloc(self, size):
        largest = self.largest()
        self.adopt(threads.calloc(self.h, size)[0], size, largest, kept=bytes(size))

    @rule(size=sizes, shift=st.integers(0, 12))
    def aligned(self, size, shift):
        sure_to_fit = size + 8192 <= self.largest()
        p = threads.malloc_aligned(self.h, size, 1 << shift)[0]
        assert p % (1 << shift) == 0 and (p or not sure_to_fit)
        self.adopt(p, size, None)

    @has_blocks
    @rule(number=picks, size=sizes)
    def realloc(self, number, size):
        old, largest = self.pick(number), self.largest()
        fits = size <= threads.block_size(self.h, old)[0]
        p = threads.realloc(self.h, old, size)[0]
        assert (p == old) == fits or (p == old and self.h.strategy == "circular")
        kept = self.contents.pop(old)[:size] if p else b""
        self.adopt(p, size, None if p == old else largest, kept)

    @has_blocks
    @rule(number=picks, twice=st.booleans())
    def free(self, number, twice):
        p = self.pick(number)
        del self.contents[p]
        threads.free(self.h, [p] * (1 + twice))
        if twice:
            pytest.raises(InvalidFreeError, self.h.check)

    @precondition(lambda self: len(self.contents) > 6)
    @rule()
    def reset(self):
        self.h.reset()
        self.contents.clear()

    @invariant()
    def the_heap_agrees_with_the_reference(self):
        self.h.check(exhaustion=False)
        self.h.verify()
        assert self.h.occupancy().live_blocks == len(self.contents)
        start = self.h._engine.memory.address
        memory = threads.raw_bytes(self.h, start, self.h.size)
        for p, expected in self.contents.items():
            assert memory[p - start : p - start + len(expected)].tobytes() == expected


@pytest.mark.parametrize("debug", [False, True])
def test_random_programs_match_a_plain_reference(new_heap, debug):
    h = new_heap("1MiB", debug=debug)
    options = settings(
        max_examples=25,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Program(h), settings=options)
