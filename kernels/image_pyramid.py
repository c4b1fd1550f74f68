"""Find edges at four scales in frames of changing sizes, with every temporary from a pool.

python -m kernels.image_pyramid [--zoom N]
"""

import argparse
import gc
import sys

import numpy as np
from numba.extending import register_jitable
from scipy import ndimage
from skimage import data

import gpualloc

from . import common

LEVELS = 4
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
PICTURES = ("retina", "astronaut", "hubble_deep_field", "chelsea", "rocket", "coffee")
"""scikit-image's samples, the largest first."""


@register_jitable
def at(image, y, x):
    return image[min(max(y, 0), image.shape[0] - 1), min(max(x, 0), image.shape[1] - 1)]


def to_grey(i, out, frame):
    y, x = divmod(i, out.shape[1])
    out[y, x] = 0.2126 * frame[y, x, 0] + 0.7152 * frame[y, x, 1] + 0.0722 * frame[y, x, 2]


def blur(i, out, image, dy, dx):
    y, x = divmod(i, out.shape[1])
    total = 0.0
    for k, weight in enumerate(BINOMIAL):
        total += weight * at(image, y + (k - 2) * dy, x + (k - 2) * dx)
    out[y, x] = total


def gradient(i, out, image):
    y, x = divmod(i, out.shape[1])
    down = across = 0.0
    for k in range(-1, 2):
        down += (2 - abs(k)) * (at(image, y + 1, x + k) - at(image, y - 1, x + k))
        across += (2 - abs(k)) * (at(image, y + k, x + 1) - at(image, y + k, x - 1))
    out[y, x] = (down * down + across * across) ** 0.5


def halve(i, out, image):
    y, x = divmod(i, out.shape[1])
    out[y, x] = image[2 * y, 2 * x]


def add_coarser(i, fine, coarse):
    y, x = divmod(i, fine.shape[1])
    fine[y, x] += coarse[y // 2, x // 2]


def find_edges(frame, new_image, backend):
    """`new_image(shape, dtype)` gives the temporaries, and nothing here frees one."""

    def apply(body, shape, *arguments):
        out = new_image(shape, np.float32)
        common.parallel(body, backend)(out.size, out, *arguments)
        return out

    image, edges = apply(to_grey, frame.shape[:2], frame), []
    for level in range(LEVELS):
        if level:
            image = apply(halve, tuple((extent + 1) // 2 for extent in image.shape), image)
        image = apply(blur, image.shape, image, 0, 1)
        image = apply(blur, image.shape, image, 1, 0)
        edges.append(apply(gradient, image.shape, image))
    while len(edges) > 1:
        coarse = edges.pop()
        common.parallel(add_coarser, backend)(edges[-1].size, edges[-1], coarse)
    return edges[0]


def find_edges_with_scipy(frame):
    image, total = frame @ np.array([0.2126, 0.7152, 0.0722]), 0
    for level in range(LEVELS):
        for axis in (1, 0):
            image = ndimage.correlate1d(image, BINOMIAL, axis, mode="nearest")
        edges = ndimage.generic_gradient_magnitude(image, ndimage.sobel, mode="nearest")
        total += enlarge(edges, 2**level)[: frame.shape[0], : frame.shape[1]]
        image = image[::2, ::2]
    return total


def enlarge(image, zoom):
    return image.repeat(zoom, axis=0).repeat(zoom, axis=1)


def sample_frames(zoom):
    return [enlarge(getattr(data, name)(), zoom) for name in PICTURES]


def process(pool, frames):
    backend = "cpu" if pool.memory == "host" else "cuda"
    print(f"back end: {backend}")
    for name, frame in zip(PICTURES, frames, strict=True):
        before = pool.stats().reservations
        there = common.to_backend(backend, frame)[0]
        edges = common.to_host(find_edges(there, pool.empty_pitched, backend))[0]
        assert np.allclose(edges, find_edges_with_scipy(frame), atol=0.01), f"{name} differs"
        del edges
        gc.collect()  # compiling a kernel can leave its arguments in a cycle of references
        grown = pool.stats().reservations - before
        print(f"{name}: {frame.shape[1]} x {frame.shape[0]}, and the pool grew {grown} times")
    stats = pool.stats()
    print(f"it reserved {stats.reserved_bytes / stats.peak_used_bytes:.2f} times its peak in use")
    print("SciPy's ndimage agrees")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--zoom", type=int, choices=range(1, 5), default=1, help="enlarges the pictures"
    )
    frames = sample_frames(parser.parse_args().zoom)
    try:
        try:
            pool = gpualloc.Pool()
        except gpualloc.NoDeviceError:
            pool = gpualloc.Pool(memory="host")
        with pool:
            process(pool, frames)
    except gpualloc.GpuAllocError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
