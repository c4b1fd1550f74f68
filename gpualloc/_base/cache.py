"""The cache on disk, which keeps compiled code from one process to the next.

It is only a cache. An entry that is missing, damaged or unreadable is compiled again, and one
that cannot be written is not kept. Processes need no lock, since an entry appears by a rename.
"""

import contextlib
import functools
import gzip
import hashlib
import marshal
import os
import sys
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import platformdirs

VARIABLE = "GPUALLOC_CACHE_DIR"
LIMIT_BYTES = 256 << 20
_SUFFIX = ".gpualloc"
"""Only files that end in this are ever deleted, since the folder may be shared."""

T = TypeVar("T")


def _digest_source() -> str:
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        digest.update(f"{path.relative_to(package)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


SOURCE_DIGEST = _digest_source()
"""It is taken at import, so that a later edit or upgrade cannot lend its name to this code."""


def folder() -> Path:
    return Path(os.environ.get(VARIABLE) or platformdirs.user_cache_dir("gpualloc")).expanduser()


def size() -> int:
    """The bytes that the entries take."""
    return sum(found.st_size for _, found in _entries())


def cached(key: tuple[object, ...], make: Callable[[], T]) -> T:
    """What `make()` returned for this key and this source, in this process or an earlier one.

    The key's `repr` must tell all else that the value depends on. The value is made of
    bytes, text, numbers, tuples, lists and dicts.
    """
    name = repr((SOURCE_DIGEST, sys.version_info[:2], key))
    path = folder() / (hashlib.sha256(name.encode()).hexdigest()[:32] + _SUFFIX)
    # gzip's checksum and length catch a damaged file, and the name inside catches a moved one.
    with contextlib.suppress(OSError, EOFError, ValueError, TypeError, zlib.error):
        its_name, value = marshal.loads(gzip.decompress(path.read_bytes()))
        if its_name == name:
            with contextlib.suppress(OSError):
                path.touch()  # the entries used longest ago are the first to go
            return cast(T, value)
    _announce()
    value = make()
    _write(path, gzip.compress(marshal.dumps((name, cast(Any, value))), compresslevel=1))
    return value


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(
            f"gpualloc: compiling the allocator. It is kept in {folder()} for later runs.",
            file=sys.stderr,
        )


def _write(path: Path, data: bytes) -> None:
    unfinished = path.with_stem(uuid.uuid4().hex)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _prune(LIMIT_BYTES - len(data))
        try:
            unfinished.write_bytes(data)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def _prune(limit: int) -> None:
    """Keep the entries used last, up to `limit` bytes."""
    for path, found in sorted(_entries(), key=lambda entry: -entry[1].st_mtime):
        limit -= found.st_size
        if limit < 0:
            path.unlink(missing_ok=True)


def _entries() -> list[tuple[Path, os.stat_result]]:
    entries = []
    with contextlib.suppress(OSError):
        for path in folder().glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):  # another process may just have deleted it
                entries.append((path, path.stat()))
    return entries
