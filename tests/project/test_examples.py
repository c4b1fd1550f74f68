"""The example programs, which check themselves against other libraries, and their readers."""

import re
import sys

import numpy as np
import pytest
from threads import on_the_default_backend

from benchmarks import structures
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
    main(image_pyramid, monkeypatch)
    out = capsys.readouterr().out
    assert out.endswith("agrees\n") and out.count("grew 0 times") == 5
    assert float(re.search(r"reserved (\S+) times", out)[1]) <= 1.25


@pytest.mark.parametrize(
    "data",
    [
        b"1.5,2\n-3,4e0\n",
        b"\xef\xbb\xbfx;y\r\n1.5;2\r\n\r\n-3;4\r\n;\r\n",
        b'"id","Y","X"\n1,2,"1.5"\n2,4,-3\n',
        b"# a comment\n 1.5   2\n-3 4",
        "1.5\t2\n-3\t4\n".encode("utf-16"),
    ],
)
def test_points_are_read_as_people_save_them(tmp_path, data):
    (tmp_path / "points.csv").write_bytes(data)
    assert neighbours.read_points(tmp_path / "points.csv").tolist() == [[1.5, 2, 0], [-3, 4, 0]]


def test_points_are_read_from_npy(tmp_path):
    np.save(tmp_path / "points.npy", np.eye(3, dtype=np.int8))
    assert np.array_equal(neighbours.read_points(tmp_path / "points.npy"), np.eye(3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4\n", "two or three coordinates"),
        ("1,nan\n", "finite"),
        ("1,5;2,5\n", "'1,5'"),
        ("1,2\n#N/A,3\n", "'#N/A'"),
        ("1,2\n3\n", "number of columns changed"),
        ("x,y\n", "no rows of numbers"),
    ],
)
def test_unclear_points_are_refused(tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        neighbours.read_points(tmp_path / "points.csv")


@pytest.mark.parametrize(
    "text",
    [
        "# FromNodeId\tToNodeId\n5\t9007199254740993\n9007199254740992\t5\n",
        "1.0e+00 3.0e+00\n# the rest\n2.0e+00 1.0e+00\n",
        "% weighted\n1 3 0.5\n2 1 0.25\n",
        "weight,target,source\n0.5,3,1\n0.5,1,2\n",
    ],
)
def test_edges_are_read_and_renumbered(tmp_path, text):
    (tmp_path / "edges").write_text(text)
    assert dynamic_graph.read_edges(tmp_path / "edges").tolist() == [[0, 2], [1, 0]]


def test_a_vertex_that_is_no_integer_is_refused(tmp_path):
    (tmp_path / "edges").write_text("1 2.5\n")
    with pytest.raises(ValueError, match=r"integer, but one is 2\.5"):
        dynamic_graph.read_edges(tmp_path / "edges")
