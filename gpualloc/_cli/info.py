"""What `gpualloc info` prints: each card's memory, the versions in use, and any problems."""

import contextlib
import platform
from importlib import metadata
from typing import Any

from packaging.version import Version

from .._base import cache
from .._base.errors import GpuAllocError, NoDeviceError
from .._base.sizes import format_size
from .._compiler.runtime import linker_clash
from .._memory import choose_backend
from .._memory.cards import cuda_versions, describe_card
from .._memory.driver import count_devices, require_compiler
from .._memory.limits import OLDEST_CAPABILITY

_PACKAGES = ("numba", "numba-cuda", "numpy", "cuda-bindings", "cuda-core")
_ROWS = {
    "compute_capability": "compute capability",
    "total_bytes": "total",
    "free_bytes": "free, with one context made",
    "context_bytes": "a context takes",
    "granularity_bytes": "memory is taken in steps of",
    "smallest_allocation_bytes": "the smallest cudaMalloc takes",
    "largest_heap_bytes": "the largest heap that fits now",
}


def collect(own_version: str) -> dict[str, Any]:
    problems: list[str] = []

    def attempt(step: Any, *arguments: Any, about: str = "") -> Any:
        try:
            return step(*arguments)
        except GpuAllocError as error:
            problems.append(
                about + (error.reason if isinstance(error, NoDeviceError) else str(error))
            )
            return None

    count = attempt(count_devices) or 0
    versions = {"gpualloc": own_version, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _PACKAGES} | cuda_versions(count > 0)
    with contextlib.suppress(metadata.PackageNotFoundError):
        versions["numba-cuda-mlir"] = metadata.version("numba-cuda-mlir")
    problems += [*clashes(versions), *filter(None, [linker_clash()])]
    is_simulating = choose_backend(None) == "simulator"
    if count and not is_simulating:
        attempt(require_compiler)
    can_compile = not problems
    cards = [card for k in range(count) if (card := attempt(describe_card, k, about=f"GPU {k}: "))]
    usable = [
        card for card in cards if Version(card["compute_capability"]).release >= OLDEST_CAPABILITY
    ]
    problems += [
        f"GPU {card['device']} is too old: 7.5 is needed" for card in cards if card not in usable
    ]
    backends = ["cuda"] * bool(usable and can_compile and not is_simulating) + ["cpu", "simulator"]
    found = {"cards": cards, "backends": backends, "versions": versions, "problems": problems}
    return found | {"cache": {"folder": str(cache.folder()), "bytes": cache.size()}}


def clashes(versions: dict[str, str]) -> list[str]:
    """The combinations of CUDA's parts that are known not to work."""
    found = []
    supported, compiler, linker = (
        Version(versions[name]) if name in versions else None
        for name in ("CUDA driver", "NVRTC", "nvJitLink")
    )
    for name in ("cuda-bindings", "NVRTC"):
        if supported and name in versions and Version(versions[name]).major > supported.major:
            found.append(
                f"{name} {versions[name]} is too new for a driver of CUDA {supported.major}. "
                f"Install 'gpualloc[cu{supported.major}]' in a new environment, "
                "or update the driver"
            )
    if compiler and linker and linker < compiler:
        found.append(
            f"nvJitLink {versions['nvJitLink']} cannot link the code of the newer NVRTC "
            f"{versions['NVRTC']}. Run: pip install 'nvidia-nvjitlink>={versions['NVRTC']}'"
        )
    return found


def as_text(found: dict[str, Any]) -> str:
    lines = []
    for card in found["cards"]:
        lines.append(f"GPU {card['device']}: {card['name']}")
        for key, label in _ROWS.items():
            value = card[key]
            text = format_size(value) if isinstance(value, int) else value or "unknown"
            lines.append(f"  {label:<31}{text:>11}")
    lines.append("Versions")
    lines += [f"  {name:<31}{version:>11}" for name, version in found["versions"].items()]
    lines.append(
        f"Back ends that work: {', '.join(found['backends'])} (with NUMBA_ENABLE_CUDASIM=1)"
    )
    kept = found["cache"]
    lines.append(f"Cache of compiled code: {kept['folder']} ({format_size(kept['bytes'])})")
    return "\n".join(lines + [f"Problem: {problem}" for problem in found["problems"]])
