"""The benchmarks' figures are read and shown as what they are."""

import json

import pytest

from benchmarks import manual, tables
from benchmarks.allocators import GPUALLOC, allocator
from benchmarks.peers import add_peers, read_peer
from benchmarks.workloads import STANDARD, Settings, measure

SETTINGS = Settings("cpu")


def _pair(malloc, free):
    return {"malloc": malloc, "free": free}


def _read(tmp_path, **fields):
    path = tmp_path / "peer.json"
    path.write_text(json.dumps({"name": "Peer", "card": "a card", "times": {}} | fields))
    return read_peer(path, "a card", SETTINGS)


@pytest.mark.xdist_group("scatter")
def test_a_single_round_is_not_called_a_median():
    settings = Settings("cpu", divisor=64, seconds=0)
    figure = measure(allocator(GPUALLOC, "cpu"), STANDARD["Image"], settings)
    assert list(figure) == ["first", "rounds"] and tables.cell(figure).endswith("†")


def test_a_peers_first_round_is_marked_and_a_void_time_is_not_compared(tmp_path):
    own = {"first": _pair(3, 1), "median": _pair(1, 1)}
    times = {
        "16 B": {"first": _pair(90, 10), "median": _pair(15, 5)},
        "64 B": {"first": _pair(90, 10)},
        "1 KiB": {"void": "3 NULLs", "median": _pair(1, 1)},
    }
    small = {"1 GiB, Churn": {"stopped_after_seconds": 3}}
    results = {"times": {GPUALLOC: dict.fromkeys([*times, "Large"], own)}}
    add_peers(results, dict([_read(tmp_path, times=times, **{"small heaps": small})]))
    assert tables.times_table(results["times"]).splitlines()[-2:] == [
        "| Peer | 15 / 5 | 90 / 10† | void | not run |",
        "| **best other ÷ gpualloc** | **10** | **25**† |  |  |",
    ]
    assert tables.small_heaps_rows(results) == {"Peer": {"1 GiB, Churn": "over 3 s"}}


def test_a_peers_hash_table_reaches_the_manual(tmp_path):
    gpu, cpu = manual.load()
    figures = {"Sequential": {"adding, ms": 777, "finding, ms": 888}}
    add_peers(gpu, dict([_read(tmp_path, name="cuCollections", **{"hash table": figures})]))
    lines = manual.TABLES["hash_tables"](gpu, cpu).splitlines()
    (cells,) = (line.split(" | ") for line in lines if line.startswith("| Sequential"))
    assert (cells[3], cells[5]) == ("777", "888")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"card": "another"}, "measured on 'another'"),
        ({"divisor": 2}, "divisor"),
        ({"name": GPUALLOC}, "is taken"),
        ({}, "has no figures"),
        ({"hash table": {"Sequential": {"adding, ms": 5}}}, "finding, ms"),
        ({"times": {"17 B": {}}}, "not one of"),
        ({"times": {"16 B": {"rounds": 0}}}, "needs a 'median' or a 'first'"),
        ({"small heaps": {"1 GiB, Churn": {"first": _pair(1, 1)}}}, "kernel"),
    ],
)
def test_a_peers_file_that_does_not_fit_is_refused(tmp_path, fields, cause):
    pytest.raises(ValueError, _read, tmp_path, **fields).match(cause)


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_the_manual_shows_the_committed_results(page):
    text = page.read_text("utf-8")
    assert text == manual.with_figures(text, *manual.load()), "run python -m benchmarks.manual"


def test_each_table_stands_once():
    texts = [page.read_text("utf-8") for page in manual.PAGES]
    names = [place[2] for text in texts for place in manual.PLACE.finditer(text)]
    assert sorted(names) == sorted(manual.TABLES)


def test_a_changed_result_changes_the_manual():
    text, (gpu, cpu) = manual.PAGES[0].read_text("utf-8"), manual.load()
    gpu.table("collect: rows")["Factors"]["collect, µs"] *= 1.1
    assert text != manual.with_figures(text, gpu, cpu)
