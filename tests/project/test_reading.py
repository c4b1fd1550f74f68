"""The example programs read a file as its author meant it, or say why they cannot."""

import gzip
import io

import numpy as np
import pytest

from kernels.reading import read_edges, read_matrix, read_points, read_text

POINTS = [[1.5, 2, 0], [-3, 4, 0]]
TRIANGLE = [[0, 1], [1, 2], [2, 0]]
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(params=["", ".gz"], ids=["plain", "gzipped"])
def saved(request, tmp_path):
    def save(data, name="table.csv"):
        data, path = data.encode() if isinstance(data, str) else data, tmp_path / name
        path = path.with_name(path.name + request.param)
        path.write_bytes(gzip.compress(data) if request.param else data)
        return path

    return save


@pytest.mark.parametrize(
    "data",
    [
        b"1.5,2\n-3,4e0\n",
        b"\xef\xbb\xbfx;y\r\n1.5;2\r\n\r\n-3;4\r\n;\r\n",
        b'"id","Y","X"\n1,2,"1.5"\n2,4,-3\n',
        b"# a comment\n 1.5   2\n-3 4",
        b"1.5,2,\r-3,4,\r",
        "1.5\t2\n-3\t4\n".encode("utf-16"),
        "x (µm),y (µm),name\n1.5,2,é\n-3,4,b\n".encode("cp1252"),
        b'"x" "y"\n"1" 1.5 2\n"2" -3 4\n',
        b",x,y\n0,1.5,2\n1,-3,4\n",
        b"# y x\n2 1.5\n4 -3\n",
    ],
)
def test_points_are_read_as_people_save_them(saved, data):
    assert read_points(saved(data)).tolist() == POINTS


@pytest.mark.parametrize("names", ["//X,Y,Z,R", "x,y,z (m),t", "#x, y, z, id", "# x,y,z,mass"])
def test_a_marked_name_loses_no_axis(saved, names):
    assert read_points(saved(f"{names}\n1,2,3,9\n4,5,6,7\n")).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",lon,lat\n0,1.5,2\n1,-3,4\n", ["lon", "LAT"]),
        (",0,1\n0,1.5,2\n1,-3,4\n", ["0", "1"]),
        ("a 2 1.5\nb 4 -3\n", ["3", "2"]),
        ("x (m),x (km),y\n7,1.5,2\n7,-3,4\n", ["x (km)", "y"]),
    ],
)
def test_unclear_columns_are_refused_until_they_are_chosen(saved, text, columns):
    pytest.raises(ValueError, read_points, saved(text))
    assert read_points(saved(text), columns).tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4\n", "1, 2, 3, 4. Choose them with --columns"),
        ("0,7,8\n1,9,6\n", "1, 2, 3. Choose"),
        (",lon,lat\n0,7,8\n1,9,6\n", "'lon', 'lat'. Choose"),
        ("x,y,height\n1,2,7\n3,4,5\n", "'x', 'y', 'height'. Choose"),
        ("0,1\n7.5,8\n9,6\n", "names that pandas gives"),
        ("x,y,x\n1,2,7\n", "Choose"),
        ("x,y\n1,2,3\n4,5,6\n", "more fields than its names"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "'Total' in row 3 of column 'name' marks a"),
        ("x,y\n1,2\nTotal,2\n", "'Total' in row 2 of column 'x' is not a finite"),
        ("1,nan\n", "'nan' in row 1 of column '2' is not a finite"),
        ("1,5;2,5\n", "'1,5'"),
        ("1,2\n#N/A,3\n", "'#N/A'"),
        ("#DIV/0!,2\n3,4\n5,6\n", "'#DIV/0!'"),
        ("1,2\n3\n", "'' in row 2"),
        ("1,2\n3,4,5\n", "Expected 2 fields"),
        ("x,y\n", "no rows of numbers"),
        (BANNER + "2 2 1\n1 2 3\n", "Matrix Market"),
    ],
)
def test_unclear_points_are_refused(saved, text, cause):
    pytest.raises(ValueError, read_points, saved(text)).match(cause)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [(["x"], "2 or 3 different"), (["x", "x"], "different"), (["x", "w"], "it has 'x', 'y'")],
)
def test_a_wrong_choice_of_columns_is_refused(saved, columns, cause):
    pytest.raises(ValueError, read_points, saved("x,y\n1,2\n"), columns).match(cause)


def test_points_are_read_from_npy(saved):
    def read(array, columns=None):
        np.save(data := io.BytesIO(), array)
        return read_points(saved(data.getvalue(), "points.npy"), columns)

    cloud = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert np.array_equal(read(np.eye(3, dtype=np.int8)), np.eye(3))
    assert np.array_equal(read(cloud, ["2", "3", "4"]), cloud[:, 1:])
    assert np.array_equal(read(cloud.view([(name, "f4") for name in "wxyz"])[:, 0]), cloud[:, 1:])
    pytest.raises(ValueError, read, np.zeros(3)).match(r"shape is \(3,\)")
    pytest.raises(ValueError, read, np.eye(2, dtype=complex)).match("not a finite number")


@pytest.mark.parametrize(
    "text",
    [
        "# FromNodeId\tToNodeId\n5\t9007199254740992\n9007199254740992\t9007199254740993\n"
        "9007199254740993\t5\n",
        "1.0e+00 2.0e+00\n# the rest\n2.0e+00 3.0e+00\n3 1\n",
        "weight,target,source\n0.5,2,1\n0.5,3,2\n0.5,1,3\n",
        ",from,to\n0,10,11\n1,11,12\n2,12,10\n",
        '"source" "target"\n"1" 10 11\n"2" 11 12\n"3" 12 10\n',
        "%%MatrixMarket matrix coordinate pattern general\n3 3 3\n1 2\n2 3\n3 1\n",
        "%MatrixMarket matrix coordinate real general\n% weighted\n3 3 3\n1 2 .5\n2 3 0\n3 1 7\n",
    ],
)
def test_edges_are_read_and_renumbered(saved, text):
    assert read_edges(saved(text)).tolist() == TRIANGLE


def test_a_third_column_with_no_name_could_be_a_weight_or_an_index(saved):
    path = saved("% weighted\n1 2 0.5\n2 3 0.25\n3 1 1\n")
    pytest.raises(ValueError, read_edges, path).match("1, 2, 3. Choose")
    assert read_edges(path, ["1", "2"]).tolist() == TRIANGLE


def test_a_matrixs_size_is_no_edge_even_with_chosen_columns(saved):
    pytest.raises(ValueError, read_edges, saved(BANNER + "3 3 1\n1 2 5\n"), ["1", "2"])


def test_a_vertex_that_is_no_integer_is_refused(saved):
    pytest.raises(ValueError, read_edges, saved("1 2.5\n")).match(r"integer, but one is 2\.5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_matrix_and_a_text_are_read_in_any_form_of_unicode(saved, encoding):
    text = BANNER + "% é\n1 2 1\n1 2 2.5\n"
    path = saved(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(path) == text
    assert read_matrix(path).toarray().tolist() == [[0, 2.5]]


@pytest.mark.parametrize("entry", ["1,5", "1.5D+02", "nan"])
def test_an_entry_that_scipy_would_cut_short_is_refused(saved, entry):
    pytest.raises(ValueError, read_matrix, saved(f"{BANNER}1 1 1\n1 1 {entry}\n")).match(entry[:3])


@pytest.mark.parametrize("kind", ["real", "integer"])
def test_a_matrixs_last_entry_is_read_whole(saved, kind):
    path = saved(BANNER.replace("real", kind) + "1 1 1\n1 1 1.5 ")
    assert read_matrix(path).toarray().tolist() == [[1.5]]
