"""A table's kernel calls over NumPy arrays, with one thread for each key."""

import numpy as np

from benchmarks.launch import for_each, to_backend, to_host


def over_keys(body, table, keys, x=0, dtype=np.int64):
    """Run `body(i, table, keys, x, out)` for each key. Returns `out`, which starts as zeros."""
    keys = np.asarray(keys)
    arrays = keys, np.broadcast_to(x, len(keys)).copy(), np.zeros(len(keys), dtype)
    arrays = [to_backend(each, table._backend) for each in arrays]
    for_each(body, table._backend)(len(keys), table, *arrays)
    return to_host(arrays[2])


def add(i, d, keys, x, out):
    d.add(keys[i], x[i])


def get(i, d, keys, x, out):
    out[i] = d.get(keys[i], x[i])


def enter(i, table, keys, x, out):
    out[i] = table.add(keys[i])


def remove(i, table, keys, x, out):
    out[i] = table.remove(keys[i])


def as_dict(d, **options):
    """Unlike `to_dict`, it would show a key that is there twice."""
    found = d.to_dict(**options)
    assert len(found) == len(d)
    return found
