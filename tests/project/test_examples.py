"""The example programs, which check themselves against other libraries."""

import gc
import re
import sys

import numpy as np
import pytest
from threads import default_backend, on_the_default_backend

from benchmarks import structures
from gpualloc import heap
from kernels import (
    common,
    dynamic_graph,
    escape_strings,
    image_pyramid,
    join,
    neighbours,
    octree,
    periodic_neighbours,
    sparse_product,
    word_counts,
)

PROGRAMS = [neighbours, sparse_product, dynamic_graph, octree]
pytestmark = pytest.mark.xdist_group("examples")


def main(module, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["program", *map(str, arguments)])
    module.main()


FILES = {
    neighbours: ("0,0\n0,0\n3,4\n", "3 points have 9 neighbours within 5"),
    sparse_product: (
        "%%MatrixMarket matrix coordinate pattern general\n3 2 2\n1 2\n3 2\n",
        "3 rows with 2 entries give 4 entries",
    ),
    dynamic_graph: ("7 900\n", "2 vertices have 1 edges"),
    octree: ("0,0\n0,0\n3,4\n", "3 boxes that reach 0.08 each way hold 5 points"),
}


@pytest.mark.slow
@on_the_default_backend()
@pytest.mark.parametrize("module", PROGRAMS, ids=lambda module: module.__name__)
def test_a_program_agrees_with_scipy_or_says_why_it_cannot(module, monkeypatch, capsys, tmp_path):
    main(module, monkeypatch)
    assert capsys.readouterr().out.endswith("agrees\n")

    text, summary = FILES[module]
    (tmp_path / "own").write_text(text)
    main(module, monkeypatch, tmp_path / "own")
    assert summary in capsys.readouterr().out

    (tmp_path / "empty").touch()
    for arguments, cause in (
        (["--heap", "1MiB"], "--heap 1MiB does not do"),
        ([tmp_path / "empty"], "cannot read .*empty"),
        ([tmp_path / "missing"], "cannot read .*missing"),
    ):
        with pytest.raises(SystemExit, match=cause):
            main(module, monkeypatch, *arguments)


@on_the_default_backend()
def test_an_array_in_any_order_reaches_the_kernels_in_c_order():
    boxes = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    (there,) = common.to_backend(default_backend(), boxes)
    assert there.strides == (48, 24, 8) and np.array_equal(common.to_host(there)[0], boxes)


@pytest.mark.parametrize("module", [neighbours, dynamic_graph, octree], ids=lambda m: m.__name__)
def test_a_program_reads_the_columns_that_it_is_given(module, monkeypatch, tmp_path):
    path, given = tmp_path / "own.csv", []
    path.write_text("a,b,c\n5,1,0\n")
    monkeypatch.setattr(module, "solve", lambda h, numbers, arguments: given.append(numbers))
    monkeypatch.setattr(common, "new_heap", lambda size: heap.init("1MiB", backend="cpu"))
    main(module, monkeypatch, path, "--columns", "b", "c")
    assert given[0][0, :2].tolist() == [1, 0]
    pytest.raises(SystemExit, main, module, monkeypatch, path).match("'a', 'b', 'c'.*--columns")
    pytest.raises(SystemExit, main, module, monkeypatch, "--columns", "b").match("needs a file")


@on_the_default_backend()
@pytest.mark.parametrize(
    ("module", "summary"),
    [
        (word_counts, "4 words, 3 different; the commonest are [('<é', 2)"),
        (escape_strings, "3 strings of 11 bytes in all now have 21"),
    ],
    ids=["word_counts", "escape_strings"],
)
def test_a_text_program_agrees_however_its_file_is_saved(
    module, summary, monkeypatch, capsys, tmp_path
):
    main(module, monkeypatch)
    assert capsys.readouterr().out.endswith("agrees\n")
    path, text = tmp_path / "own", "<é b\n\n<é &c\n"
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        path.write_text(text, encoding, newline=newline)
        main(module, monkeypatch, path)
        assert summary in capsys.readouterr().out
    for data in (b"", b"\n", b"long enough \0 <"):
        path.write_bytes(data)
        main(module, monkeypatch, path)
        assert capsys.readouterr().out.endswith("agrees\n")
    path.write_text(text, "latin-1")
    pytest.raises(SystemExit, main, module, monkeypatch, path).match("can't decode byte 0xe9")


@pytest.mark.slow
@on_the_default_backend()
def test_the_join_agrees_with_arrow(monkeypatch, capsys):
    main(join, monkeypatch, "--rows", 30_000)
    assert capsys.readouterr().out.endswith("agrees\n")


@pytest.mark.cuda
def test_the_periodic_neighbour_list_agrees_with_scipy(monkeypatch, capsys):
    pytest.importorskip("torch")
    main(periodic_neighbours, monkeypatch, "--atoms", 3000)
    assert capsys.readouterr().out.endswith("agrees\n")


@on_the_default_backend()
def test_an_octree_keeps_no_node_that_lost_its_race_and_survives_equal_points():
    points = octree.with_equal_points(20_000)
    points[10_000:] = points[0]
    cells, codes = octree.cells_of(points, points), np.zeros(len(points), np.int64)
    for i in range(len(points)):
        structures._morton_code(i, cells, codes)
    with common.new_heap() as h:
        boxes = np.array([[points[0], points[0]], [points.min(axis=0), points.max(axis=0)]])
        equal = (points == points[0]).all(axis=1).sum()
        assert octree.count_in_boxes(h, points, boxes).tolist() == [equal, len(points)]
        assert h.occupancy().live_blocks == structures.nodes_needed(codes)


@pytest.mark.slow
@on_the_default_backend()
def test_the_image_pyramid_agrees_with_scipy_and_grows_only_in_its_first_frame(monkeypatch, capsys):
    """In the worst case: as when it compiles for a GPU, the first blur leaves a cycle behind."""
    parallel, first = common.parallel, iter([True])

    def leaving_a_cycle(body, backend):
        if body is image_pyramid.blur and next(first, False):
            cycle = [sys._getframe(1)]
            cycle.append(cycle)
        return parallel(body, backend)

    monkeypatch.setattr(common, "parallel", leaving_a_cycle)
    gc.disable()
    try:
        main(image_pyramid, monkeypatch)
    finally:
        gc.enable()
    out = capsys.readouterr().out
    assert out.endswith("agrees\n") and out.count("grew 0 times") == 5
    assert float(re.search(r"reserved (\S+) times", out)[1]) <= 1.25
