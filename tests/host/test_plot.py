"""Pictures and tables of a heap."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from threads import block_size, free, malloc

from gpualloc import HeapClosedError
from gpualloc._core.occupancy import PageMap
from gpualloc._heap import plot

SIZES = [16] * 9 + [100, 1000, 1000, 3000, 5000, 70_000, 300_000] * 4


def _scatter_some_blocks(h):
    addresses = malloc(h, SIZES)
    free(h, addresses[::3])
    return np.delete(addresses, np.s_[::3])


def _page_map(h):
    with h._engine.access(None) as memory:
        return h._keeper.page_map(memory)


def test_the_map_has_each_blocks_bytes_in_the_pages_that_hold_it(tiny):
    tiny.free(tiny.malloc(1))
    addresses = _scatter_some_blocks(tiny)
    addresses = addresses[addresses != 0]
    pages, header = _page_map(tiny), 16 * (tiny.strategy == "circular")
    sizes = np.zeros((pages.used_bytes.size, pages.page_size), np.int32)
    for start, size in zip(
        addresses - tiny._handle.origin, block_size(tiny, addresses), strict=True
    ):
        sizes.ravel()[start - header : start + size] = size
    assert np.array_equal(pages.used_bytes, (sizes > 0).sum(axis=1))
    assert np.array_equal(pages.block_size, sizes.max(axis=1))
    assert pages.rows == tiny.occupancy().classes


def test_the_figure_shows_the_heaps_bytes(h):
    assert "0 live blocks" in h.plot().get_suptitle()
    _scatter_some_blocks(h)
    figure, now = h.plot(), h.occupancy()
    assert f"{h.strategy} heap of 64 MiB: {now.live_blocks} live blocks" in figure.get_suptitle()
    sizes, fullness = (axes.images[0].get_array() for axes in figure.axes[:2])
    assert sizes.max() >= 300_000 and 0 < fullness.min() < fullness.max() == 1
    reserved, used = (bars.get_data().values[::2].tolist() for bars in figure.axes[2].patches)
    assert used == [row.used_bytes for row in now.classes]
    assert reserved == [row.reserved_bytes for row in now.classes]
    h.close()
    pytest.raises(HeapClosedError, h.plot)


@pytest.mark.parametrize("count", [1, 2, 3, 255, 16_385, 409_600])
def test_any_number_of_pages_is_drawn_whole_in_cells_that_can_be_seen(count):
    used = np.random.default_rng(0).integers(1, 4097, count)
    pages = PageMap(4096, used, np.full(count, 64), ())
    _, fullness, _, cell_bytes = plot._cells(pages)
    each = cell_bytes // 4096
    assert fullness.size <= 256 * 64 and fullness.count() == -(-count // each)
    assert fullness.compressed()[-1] == used[(count - 1) // each * each :].mean() / 4096
    assert plot.draw(pages, "scatter", 4096 * count)._repr_png_().startswith(b"\x89PNG")


def test_a_debug_heap_is_drawn_with_its_guards(new_heap):
    h = new_heap("1MiB", debug=True)
    h.malloc(100)
    assert f"{h.strategy} debug heap of 1 MiB: 1 live block " in h.plot().get_suptitle()
    assert _page_map(h).used_bytes.sum() > 112


def test_a_missing_matplotlib_is_named(h, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    pytest.raises(ModuleNotFoundError, h.plot).match(r"pip install 'gpualloc\[plots\]'")


def _rows(shown):
    tables = ElementTree.fromstring(f"<div>{shown._repr_html_()}</div>")
    return [[cell.text for cell in row] for row in tables.iter("tr")]


def test_a_heap_and_its_occupancy_are_tables_in_jupyter(h):
    malloc(h, [64] * 3)
    occupancy, heap = _rows(h.occupancy()), _rows(h)
    assert ["live blocks", "3"] in occupancy and occupancy[-1][:3] == ["64 B", "3", "192 B"]
    assert ["strategy", h.strategy] in heap and heap[-len(occupancy) :] == occupancy
    h.close()
    assert ["closed", "True"] in _rows(h)
