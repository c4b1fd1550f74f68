"""A program that follows the last release's manual, and the changelog's upgrade steps, works."""

import re
from pathlib import Path

import pytest
from threads import on_the_default_backend, python, why_no_gpu

PROGRAMS = sorted(Path(__file__).parent.glob("programs/*.py"))


def _programs():
    for path in PROGRAMS:
        has_kernels = "from numba import cuda" in path.read_text()
        marks = on_the_default_backend() if has_kernels else pytest.mark.cpu
        yield pytest.param(path, has_kernels, id=path.stem, marks=marks)


@pytest.mark.parametrize(("program", "has_kernels"), list(_programs()))
def test_a_program_of_the_last_release_still_works(program, has_kernels, tmp_path):
    simulate = str(int(has_kernels and bool(why_no_gpu())))
    done = python(program, cwd=tmp_path, NUMBA_ENABLE_CUDASIM=simulate, PYTHONOPTIMIZE="")
    assert done.returncode == 0, done.stderr


def test_the_programs_name_no_private_module():
    assert PROGRAMS
    for path in PROGRAMS:
        assert not re.search(r"gpualloc(\.| import (\w+, )*)_[a-z]", path.read_text()), path
