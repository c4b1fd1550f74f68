"""Reading a cubin's instructions."""

import re
import subprocess
from importlib import metadata

import pytest


def instructions(cubin, folder):
    try:
        (tool,) = (f for f in metadata.files("nvidia-cuda-nvdisasm") if f.name == "nvdisasm")
    except metadata.PackageNotFoundError:
        pytest.skip("needs nvidia-cuda-nvdisasm")
    (folder / "kernel.cubin").write_bytes(cubin)
    listing = subprocess.check_output([tool.locate(), "-c", folder / "kernel.cubin"], text=True)
    return [" ".join(text.split()) for text in re.findall(r"/\*[0-9a-f]{4,}\*/(.*?);", listing)]
