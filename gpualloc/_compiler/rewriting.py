"""Hooks into Numba's compiler, for the GPU and the CPU alike."""

from numba.core import rewrites
from numba.cuda.core import rewrites as cuda_rewrites


def after_inference(rule: type) -> type:
    """Have Numba try a rewrite on each block of every function, once its types are known."""
    for package in (rewrites, cuda_rewrites):
        rewrite = type(rule.__name__, (rule, package.Rewrite), {})
        package.register_rewrite("after-inference")(rewrite)
    return rule
