"""`verify()` notices one flipped bit in each kind of bookkeeping that has a second source."""

import numpy as np
import pytest
from threads import free, malloc, overwrite, raw_bytes

from gpualloc import HeapCorruptionError
from gpualloc._scatter import hints, layout, slots, states
from gpualloc._scatter.size_classes import class_of


@pytest.fixture
def places(tiny):
    """{name: (address, bit)} on a heap with a run, free pages and a page of slots with room."""
    h = tiny._handle
    blocks = np.array([tiny.malloc(1000) for _ in range(4)])  # one page, filled and then opened
    free(tiny, blocks[1])
    page, offset = divmod(int(blocks[0]) - h.origin, 4096)
    head = (int(malloc(tiny, 3 * 4096)[0]) - h.origin) // 4096
    empty = head - 40
    state, run = layout.state_address(h, page), layout.state_address(h, head)

    def slot_bit(page, offset):
        word, bit = slots.locate(h, offset)
        return layout.bits_address(h, page, word), bit

    def hint(bit):
        return hints.word_address(h, bit // 32), bit % 32

    free_hint = layout.hint_of(h, hints.FREE, empty)
    return {
        "a page's count": (state, 0),
        "a page's class": (state, states.CLASS_SHIFT + 4),
        "a page's capacity": (state, states.CAPACITY_SHIFT),
        "a free page's count": (layout.state_address(h, empty), 0),
        "a run's head": (run, states.CLASS_SHIFT),
        "a run's tail": (layout.state_address(h, head + 1), 0),
        "a run's length": (run + layout.RUN_LENGTH_OFFSET, 0),
        "a free page's run length": (layout.state_address(h, empty) + layout.RUN_LENGTH_OFFSET, 0),
        "a live slot's bit": slot_bit(page, offset),
        "a free slot's bit": slot_bit(page, int(blocks[1] - h.origin) % 4096),
        "a bit inside a slot": slot_bit(page, offset + 16),
        "a slot bit of a free page": slot_bit(empty, 0),
        "a slot bit of a run": slot_bit(head, 0),
        "a pattern": (layout.pattern_address(h, 3, 1), 5),
        "a FREE hint": hint(free_hint),
        "a ROOM hint": hint(layout.hint_of(h, class_of(1000), page)),
        "a hint beyond the heap": hint(layout.hint_of(h, hints.FREE, h.page_count)),
        "a summary": hint(free_hint // 32),
        "a summary of summaries": hint(free_hint // 32 // 32),
        "the root's mark": (hints.word_address(h, 0), 32),
    }


@pytest.mark.only("scatter")
def test_each_flipped_bit_is_named(tiny, places):
    for name, (address, bit) in places.items():
        tiny.verify()
        sound = raw_bytes(tiny, address + bit // 8, 1)
        overwrite(tiny, address + bit // 8, sound ^ np.uint8(1 << bit % 8))
        with pytest.raises(HeapCorruptionError, match=r"page \d+|hint|class \d+"):
            tiny.verify()
            pytest.fail(f"verify() missed {name}")
        overwrite(tiny, address + bit // 8, sound)
