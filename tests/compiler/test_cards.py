"""The machine code for each kind of card, most of which the tests never run on."""

import re

import machine_code
import numpy as np
import offline
import pytest
from numba import cuda, types
from offline import ragged_type

import gpualloc as ga
from gpualloc._compiler.link import tasks
from gpualloc._containers.collect import packing

CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)]


def _tests_of_masks(instructions):
    """Before a collective, a branch asks whether its lanes are together. Returns two lists of them.

    A sound one has a predicate, from comparing all the lanes' masks, or has no mask at all. An
    unsound one takes the mask of a single lane, and so can hang or let a lane pass too early.
    """
    branches = [text for text in instructions if re.search(r"BRA\.(DIV|CONV)", text)]
    unsound = [text for text in branches if re.match(r"BRA\.\w+ UR\d", text)]
    return [text for text in branches if text not in unsound], unsound


def _use_every_collective(h, r, circular, values):
    i = cuda.grid(1)
    if values[i] > 0:
        ga.heap_free(h, ga.heap_malloc(h, values[i]))
        ga.heap_free(circular, ga.heap_malloc(circular, values[i]))
    w = r.writer(i)
    for k in range(values[i]):
        if values[k] > i:
            w.append(k)
        else:
            r.append(values[k], i)
    w.close()
    r.extend(0, ga.heap_view(values[0], 3, np.int32))


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.slow
def test_every_collective_compares_the_masks_of_all_its_lanes(capability, tmp_path):
    h, circular = offline.gpu_heap_type(), offline.gpu_heap_type(strategy="circular")
    signature = h, ragged_type(h, types.int32), circular, types.int64[::1]
    compiled = offline.compile_kernel(_use_every_collective, signature, capability)
    sound, unsound = _tests_of_masks(machine_code.instructions(compiled.cubin, tmp_path))
    assert len(sound) > 20 and not unsound


@ga.collect(np.int64, np.dtype((np.float32, 3)))
def _rows(i, out, h, values):
    for k in range(values[i]):
        if values[k] > i:
            out.append(ga.heap_malloc(h, k), (i, k, 0))


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.slow
def test_collect_is_sound_and_fits_the_shared_memory_of_every_card(capability, tmp_path):
    h = offline.gpu_heap_type("growing")
    compiled = offline.compile_collector(_rows, h, (h, types.int64[::1]), capability)
    assert 10_000 < compiled.shared_bytes <= 12 << 10  # a block may always have 48 KiB
    for cubin in (compiled.cubin, tasks.for_gpu(packing.pack, capability)[0]):
        listing = machine_code.instructions(cubin, tmp_path)
        assert any("SHFL" in text for text in listing)
        # A constant mask is the same in all lanes, so a test of one lane's is sound.
        for k, text in enumerate(listing):
            if _tests_of_masks([text])[1]:
                assert _last_write(listing[:k], text).endswith("0xffffffff")


def _last_write(listing, branch):
    register = re.search(r"UR\d+", branch)[0]
    return next(text for text in reversed(listing) if re.match(rf"\S+ {register},", text))


def test_collects_own_code_leaves_a_light_function_few_registers():
    light = ga.collect(np.int32)(lambda i, out, values: out.extend(values[:i]))
    compiled = offline.compile_collector(
        light, offline.gpu_heap_type("growing"), [types.int32[::1]]
    )
    assert compiled.registers <= 40 and compiled.spilled_bytes == 0


def _with_a_bare_mask(values):
    i = cuda.grid(1)
    mask = cuda.activemask()
    while values[i] > 0:
        values[i] = cuda.atomic.add(values, 0, -1)
    values[i] = cuda.ballot_sync(mask, values[i] < -5)


def test_the_unsound_form_is_recognised(tmp_path):
    compiled = offline.compile_kernel(_with_a_bare_mask, (types.int64[::1],), (8, 0))
    assert _tests_of_masks(machine_code.instructions(compiled.cubin, tmp_path))[1]


def _with_a_bare_mask_and_a_heap(h, values):
    ga.heap_free(h, values[1])
    _BARE(values)


_BARE = cuda.jit(_with_a_bare_mask, device=True)


def test_a_kernel_that_uses_a_heap_has_its_bare_masks_made_sound(tmp_path):
    signature = offline.gpu_heap_type(), types.int64[::1]
    compiled = offline.compile_kernel(_with_a_bare_mask_and_a_heap, signature, (8, 0))
    sound, unsound = _tests_of_masks(machine_code.instructions(compiled.cubin, tmp_path))
    assert sound and not unsound


def _use_a_table(d, keys):
    i = cuda.grid(1)
    if keys[i] > 0:
        d.add(keys[i], d.get(i, 1))


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.slow
def test_a_table_is_sound_on_every_card(capability, tmp_path):
    d = offline.dict_type(offline.gpu_heap_type("growing"), np.int64, np.float32)
    compiled = offline.compile_kernel(_use_a_table, (d, types.int64[::1]), capability)
    sound, unsound = _tests_of_masks(machine_code.instructions(compiled.cubin, tmp_path))
    assert len(sound) > 20 and not unsound


def test_a_tables_growth_costs_its_kernel_no_registers():
    d = offline.dict_type(offline.gpu_heap_type("growing"), np.int64, np.int64)
    count = offline.compile_kernel(
        lambda d, keys: d.add(keys[cuda.grid(1)], 1), (d, types.int64[::1])
    )
    assert count.registers <= 48 and count.spilled_bytes == 0
