"""Rewrites of Numba's IR, for the GPU and the CPU alike."""

from numba.core import rewrites
from numba.cuda.core import rewrites as cuda_rewrites

from .table import patched

RULES: list[type] = []


def after_inference(rule: type) -> type:
    """Have Numba try a rewrite on each block of every function, once its types are known."""
    RULES.append(rule)
    for package in (rewrites, cuda_rewrites):
        rewrite = type(rule.__name__, (rule, package.Rewrite), {})
        patched(package, "rewrite_registry").register("after-inference")(rewrite)
    return rule
