"""`gpualloc warm`: compile the allocator now, so that no later program waits for it."""

import argparse
import re
import tempfile
import time

from .._base import cache
from .._base.errors import GpuAllocError, NoDeviceError
from .._base.sizes import format_size
from .._compiler.link.c_abi import Capability
from .._engine.kinds import KINDS
from .._memory.cards import capabilities
from .._memory.limits import OLDEST_CAPABILITY
from .warming import warm


def capability(text: str) -> Capability:
    """Read `--capability`."""
    found = re.fullmatch(r"(?:sm_?)?(\d{1,2}?)\.?(\d)a?", text.strip().lower())
    if found is None or (int(found[1]), int(found[2])) < OLDEST_CAPABILITY:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no compute capability from 7.5 up, as 9.0 is"
        )
    return int(found[1]), int(found[2])


def run(backend: str | None, given: list[Capability], kinds: list[str] | None) -> None:
    _require_writable()
    targets: list[Capability | None] = [*given] if backend != "cpu" else []
    if not targets and backend != "cpu":
        try:
            targets += capabilities()
        except NoDeviceError as error:
            advice = f"{error.reason}. To compile for a GPU, name it, as in --capability 9.0"
            if backend == "cuda":
                raise GpuAllocError(advice) from None
            print(advice)
    if backend != "cuda":
        targets.append(None)
    for target in dict.fromkeys(targets):
        for kind in kinds or KINDS:
            place = "the CPU" if target is None else "compute capability {}.{}".format(*target)
            print(f"{kind} heap, for {place} ...", end="", flush=True)
            began = time.perf_counter()
            warm(kind, target)
            print(f" {time.perf_counter() - began:.0f} s")
    print(f"{cache.folder()} holds {format_size(cache.size())}")


def _require_writable() -> None:
    """Elsewhere a cache that cannot be written is ignored, but here it would waste the work."""
    try:
        cache.folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache.folder()).close()
    except OSError as error:
        raise GpuAllocError(
            f"cannot write to the cache in {cache.folder()}: {error.strerror}. "
            f"Set {cache.VARIABLE} to another folder"
        ) from None
