"""Opening and decoding a user's text file, for the demo and the example programs."""

import fileinput
import zlib
from pathlib import Path
from typing import IO

import chardet

READ_ERRORS = OSError, EOFError, zlib.error
"""What reading from `opened` can raise."""

_UNICODE = "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))
"""A guess among the older encodings could silently give the wrong letters."""


def opened(path: Path) -> IO[bytes]:
    """The file's bytes, unpacked if its name ends in .gz or .bz2."""
    return fileinput.hook_compressed(path, "rb")


def decoded(data: bytes, errors: str = "strict") -> str:
    found = chardet.detect(data, include_encodings=_UNICODE, no_match_encoding="utf-8")
    return data.decode(found["encoding"] or "utf-8", errors)
