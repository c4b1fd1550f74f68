"""Drawing a heap. It needs matplotlib, and is imported only then."""

import io
import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, NullLocator, PercentFormatter

from .._base.sizes import format_size
from .._core.occupancy import PageMap, SizeClassUse

_MOST_COLUMNS, _COLUMNS_A_ROW = 256, 4
_MOST_LABELS = 24
_FREE = "#e6e6e6"


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Let Jupyter show the figure, which it otherwise does only once pyplot has been used."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def _label(nbytes: int) -> str:
    return format_size(nbytes).replace(".00 ", " ")


def draw(pages: PageMap, kind: str, size: int) -> Figure:
    figure = _Figure((10, 8.5))
    grid = figure.add_gridspec(3, 2, width_ratios=(50, 1), left=0.1, right=0.9, wspace=0.03)
    grid.update(top=0.9, bottom=0.11, hspace=0.3)
    blocks = sum(row.live_blocks for row in pages.rows)
    used = _label(sum(row.used_bytes for row in pages.rows))
    held = "1 live block uses" if blocks == 1 else f"{blocks:,} live blocks use"
    figure.suptitle(f"A {kind} heap of {_label(size)}: {held} {used}")

    sizes, fullness, has_memory, cell_bytes = _cells(pages)
    low = int(math.log2(sizes.min())) if sizes.count() else 4
    high = max(math.ceil(math.log2(sizes.max())) if sizes.count() else 0, low + 1)
    axes = [figure.add_subplot(place) for place in (grid[0, 0], grid[1, 0], grid[2, 0])]

    blank = "" if np.all(pages.is_mapped) else ". White has no memory behind it"
    axes[0].set_title(f"Block size. A cell is {_label(cell_bytes)}, and grey is free{blank}")
    image = _map(axes[0], sizes, cell_bytes, "turbo", LogNorm(2**low, 2**high))
    key = figure.colorbar(image, figure.add_subplot(grid[0, 1]))
    ticks = [2**power for power in range(low, high + 1, (high - low) // 8 + 1)]
    key.set_ticks(ticks, labels=list(map(_label, ticks)))
    key.ax.yaxis.set_minor_locator(NullLocator())

    axes[1].set_title("Fullness")
    image = _map(axes[1], fullness, cell_bytes, "viridis_r", Normalize(0, 1))
    figure.colorbar(image, figure.add_subplot(grid[1, 1]), format=PercentFormatter(1))

    if blank:
        white = np.stack([np.ones_like(has_memory)] * 3 + [~has_memory], axis=2).astype(float)
        for each in axes[:2]:
            each.imshow(white, aspect="auto", interpolation="nearest", extent=image.get_extent())
    _classes(axes[2], pages.rows)
    return figure


def _cells(pages: PageMap) -> tuple[Any, Any, Any, int]:
    """Group the pages into the cells of the maps, with a power of two of pages in each.

    Returns the block size of each cell's fullest page, how full each cell is, whether it has any
    memory, and the bytes in a cell. The first two are masked where a cell is free.
    """
    count = pages.used_bytes.size
    columns = min(1 << math.ceil(math.log2(count * _COLUMNS_A_ROW) / 2), _MOST_COLUMNS)
    each = 1 << (math.ceil(count * _COLUMNS_A_ROW / columns**2) - 1).bit_length()

    def grouped(values: Any) -> Any:
        return np.pad(values, (0, -count % (each * columns))).reshape(-1, columns, each)

    used, present = grouped(pages.used_bytes), grouped(np.ones(count) * pages.is_mapped).sum(axis=2)
    sizes = np.take_along_axis(grouped(pages.block_size), used.argmax(axis=2)[..., None], 2)[..., 0]
    fullness = used.sum(axis=2) / (present.clip(min=1) * pages.page_size)
    sizes, fullness = (np.ma.masked_where(fullness == 0, values) for values in (sizes, fullness))
    return sizes, fullness, present > 0, each * pages.page_size


def _map(axes: Any, cells: Any, cell_bytes: int, colours: str, norm: Normalize) -> Any:
    """Draw one map, in which addresses run along each row and then down."""
    rows, columns = cells.shape
    axes.set_xticks([])
    axes.yaxis.set_major_locator(MultipleLocator(1 << (rows // 6).bit_length()))
    axes.yaxis.set_major_formatter(lambda row, _: _label(int(row) * columns * cell_bytes))
    palette = colormaps[colours].with_extremes(bad=_FREE)
    extent = 0, columns, rows, 0
    return axes.imshow(cells, palette, norm, aspect="auto", interpolation="nearest", extent=extent)


def _classes(axes: Any, rows: tuple[SizeClassUse, ...]) -> None:
    axes.set_title("Bytes by size class")
    axes.spines[["top", "right"]].set_visible(False)
    if not rows:
        axes.set(xticks=[], yticks=[])
        return
    # One artist for all the bars: a heap can have thousands of lengths of run.
    edges = (np.arange(len(rows))[:, None] + [-0.4, 0.4]).ravel()
    for label, colour in (("reserved", "#f0c080"), ("used", "#1f6fb2")):
        heights = np.array([(getattr(row, f"{label}_bytes"), 0) for row in rows], float)
        axes.stairs(heights.ravel()[:-1], edges, fill=True, color=colour, label=label)
    named = range(0, len(rows), len(rows) // (_MOST_LABELS + 1) + 1)
    labels = [_label(rows[k].block_size) for k in named]
    axes.set_xticks(named, labels, rotation=45, ha="right", rotation_mode="anchor")
    most = max(row.reserved_bytes for row in rows)
    axes.yaxis.set_major_locator(MultipleLocator(1 << (most // 5).bit_length()))
    axes.yaxis.set_major_formatter(lambda nbytes, _: _label(int(max(nbytes, 0))))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False)
