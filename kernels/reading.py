"""Reading the example programs' files. Whatever could be read in two ways is refused."""

import io
import re

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread

from gpualloc._base.text import decoded, opened

_AXES = ("x", "y", "z"), ("x", "y")
_ENDS = ("source", "target"), ("from", "to"), ("src", "dst")
_COMMENT = re.compile(r"\s*[#%]+(\s|$)")
"""It needs the space, or a spreadsheet's #N/A would be taken for one."""
_NUMBER = re.compile(r"[-+]?(\.?\d|(nan|inf)$)", re.I)
_STRAY = re.compile(r"^(?!\s*%).*[^\s\d.eE+-].*", re.M)
_SUMMARY = r"(?i)\W*(grand |sub)?(total|sum|mean|average)s?\b"


def read_bytes(path):
    with opened(path) as file:
        return file.read()


def read_text(path, errors="strict"):
    """Every line ending becomes a newline."""
    return re.sub("\r\n?", "\n", decoded(read_bytes(path), errors))


def read_points(path, columns=None):
    """An array of shape (n, 3). Points in a plane get a z of 0."""
    if ".npy" in map(str.lower, path.suffixes):
        table = _array_as_table(np.load(io.BytesIO(read_bytes(path))))
    else:
        table = _parse(read_text(path, "replace"), _AXES)
    points = _numbers(table, _AXES, columns, float)
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def read_edges(path, columns=None):
    """An array of (source, target), with the vertices numbered from 0."""
    text = read_text(path, "replace")
    if "matrixmarket" in text.lstrip()[:16].lower() and not columns:
        labels = np.transpose(_parse_matrix(text).coords)
    else:
        labels = _numbers(_parse(text, _ENDS), _ENDS, columns, np.longdouble)  # holds any int64
    if (wrong := labels[labels != np.floor(labels)]).size:
        raise ValueError(f"a vertex must be an integer, but one is {float(wrong[0])}")
    if not labels.size:
        raise ValueError("it has no edges")
    return np.unique(labels, return_inverse=True)[1].reshape(-1, 2)


def read_matrix(path):
    matrix = _parse_matrix(read_text(path, "replace")).tocsr()
    if matrix.dtype.kind == "c" or not np.isfinite(matrix.data).all():
        raise ValueError("its entries are not all real, finite numbers")
    return matrix.astype(float)


def _parse_matrix(text):
    """SciPy stops reading a number at a stray character, and can crash without a last newline."""
    banner, _, rest = text.lstrip().partition("\n")
    matrix = mmread(io.StringIO(f"{banner.replace('integer', 'real')}\n{rest}\n"))
    if wrong := _STRAY.search(rest):
        raise ValueError(f"the line {wrong[0]!r} is not all plain numbers")
    return sparse.coo_array(matrix)


def _array_as_table(array):
    if array.ndim != (1 if array.dtype.names else 2):
        raise ValueError(f"its shape is {array.shape}, but it needs a row for each point")
    return pd.DataFrame(array.tolist(), columns=array.dtype.names, dtype=object).astype(str)


def _parse(text, usual):
    """A table of strings. Its columns are labelled 0, 1 and so on if the file gives no names."""
    if "matrixmarket" in text.lstrip()[:16].lower():
        raise ValueError("it is a Matrix Market file, and not a table with columns")
    lines = [line.rstrip() for line in text.split("\n") if line.strip(' \t,;"')]
    rows = [line for line in lines if not _COMMENT.match(line)]
    if not rows:
        raise ValueError("it has no rows of numbers")
    separator = next((mark for mark in ";\t," if mark in rows[0]), r"\s+")
    first = [field.strip(' "') for field in re.split(separator, rows[0].strip(" "))]
    has_names = not first[0] or not any(map(_NUMBER.match, first))  # an index column has no name
    if not has_names and (above := lines[: lines.index(rows[0])]):
        header = _COMMENT.sub("", above[-1], 1)  # as np.savetxt writes it
        if has_names := _named(re.split(r"[\s;,]+", header), usual) is not None:
            rows.insert(0, header)
    table = pd.read_csv(
        io.StringIO("\n".join(rows)),
        sep=separator,
        header=0 if has_names else None,
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
    )
    # pandas makes an index of the fields that have no name, which is right only for R's row names.
    if not isinstance(table.index, pd.RangeIndex) and not _counts_rows(table.index.to_series()):
        raise ValueError(f"its rows have more fields than its names, which are {_list(table)}")
    return table


def _numbers(table, usual, asked, dtype):
    """The columns that were asked for, or else one of the usual sets, as an array."""
    if table.empty:
        raise ValueError(f"it has no rows of numbers under its columns, {_list(table)}")
    if not isinstance(table.columns[0], str):
        table = table.loc[:, (table != "").any()].rename(columns=lambda k: k + 1)
    places = _asked_for(table, asked, usual) if asked else _usual_in(table, usual)
    for k in range(table.shape[1]):
        cells = table.iloc[:, k]
        is_wrong = ~_is_finite(cells) if k in places else cells.str.match(_SUMMARY)
        if (rows := np.flatnonzero(is_wrong)).size:
            cause = "is not a finite number" if k in places else "marks a summary. Delete that row"
            where = f"row {rows[0] + 1} of column '{table.columns[k]}'"
            raise ValueError(f"{cells.iloc[rows[0]]!r} in {where} {cause}")
    return table.iloc[:, places].apply(lambda cells: cells.str.strip()).to_numpy(str).astype(dtype)


def _asked_for(table, asked, usual):
    counts = sorted({len(names) for names in usual})
    if len(asked) not in counts or len(set(asked)) < len(asked):
        raise ValueError(f"--columns needs {' or '.join(map(str, counts))} different columns")
    exact = [str(name).strip() for name in table.columns]
    places = [*map(exact.index, asked)] if {*asked} <= {*exact} else _named(exact, [asked])
    if places is None:
        raise ValueError(f"--columns names {' '.join(asked)}, but it has {_list(table)}")
    return places


def _usual_in(table, usual):
    width = table.shape[1]
    if not isinstance(table.columns[0], str):
        is_numbered = table.iloc[0].tolist() == [*map(str, range(width))]
        if is_numbered and table.iloc[:, 0].str.contains(".", regex=False).any():
            raise ValueError(
                "its first row could be the names that pandas gives to columns. "
                "Delete it, or keep it by choosing the columns with --columns"
            )
        has_index = width == 3 and len(table) > 1 and _counts_rows(table.iloc[:, 0])
        if width in map(len, usual) and not has_index:
            return list(range(width))
    elif places := _named(table.columns, usual):
        others = (table.iloc[:, k] for k in range(width) if k not in places)
        could_be_z = (_is_finite(cells).any() and not _counts_rows(cells) for cells in others)
        if len(places) == len(usual[0]) or not any(could_be_z):
            return places
    raise ValueError(
        f"it is not clear which columns are {', '.join(usual[0])}: it has {_list(table)}. "
        "Choose them with --columns"
    )


def _named(names, choices):
    """The places of the first choice whose names are all there, if each stands only once."""
    names = list(map(_plain, names))
    for choice in ([*map(_plain, choice)] for choice in choices):
        if all(name in names for name in choice):
            is_clear = sum(map(names.count, choice)) == len({*choice})
            return [*map(names.index, choice)] if is_clear else None
    return None


def _plain(name):
    """Without a mark in front, a unit in brackets, or the number that pandas gives a repeat."""
    return re.sub(r"^\W+|[(\[].*|\.\d+$", "", name).strip().lower()


def _is_finite(cells):
    return np.isfinite(pd.to_numeric(cells, errors="coerce").astype(float))


def _counts_rows(cells):
    numbers = pd.to_numeric(cells.astype(str), errors="coerce").to_numpy(float)
    return numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()


def _list(table):
    if isinstance(table.columns[0], str):
        return ", ".join(map(repr, table.columns))
    return f"no names, only the numbers {', '.join(map(str, table.columns))}"
