"""The table of all that gpualloc changes in Numba, numba-cuda and numba-cuda-mlir.

A change is made only through the functions here, which refuse one that the table lacks. None alters
the compiled code of a function that does not use gpualloc.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

REASONS = {
    "_library_class": "Links cached code into a kernel, and makes its `activemask` safe.",
    "launch": "A kernel with too many registers for its block is linked again with fewer.",
    "__init__": "A record may have an array of bools.",
    "size": "Its bools take a byte each.",
    "get_current_device": "While gpualloc compiles its own code, no GPU is needed.",
    "get_call_type": "Meanwhile, remembering operators' types saves a quarter of the time.",
    "row_stack": "numba-cuda 0.30 imports this name, which NumPy 2.5 has dropped.",
    "alias_func_extensions": "A store through a view of a heap must not be deleted as dead.",
    "alias_analysis_extensions": "Nor must a store to a list or its view.",
    "rewrite_registry": "Keeps records, views and writers valid, allows `view`, and trims loops.",
    # For `parallel=True`, which judges what memory is shared by the names of arrays:
    "run": "Loops that use a heap must not be fused, or have statements moved past them. "
    "The simulator's method of this name must not raise while its threads use a heap.",
    "_hoist_internal": "A read of a heap must not be lifted out of a loop.",
    "remove_dead_extensions": "A read of a heap must not be replaced by the value last written.",
    "_create_gufunc_for_parfor_body": "LLVM must not be told that a loop's arrays never overlap.",
    # From the first use of `heap_jit`:
    "CUDA_ENABLE_NRT": "Turns on the runtime that allocates arrays in kernels.",
    "_zero_fill_array_method": "Numba's own stores single bytes, and takes longer than `malloc`.",
    # In numba-cuda-mlir:
    "_create_resolved_linker": "Links the shims, and makes `activemask` safe.",
    "_call_impl": "A block that is too large for a kernel's registers gets a clear error.",
    "lower_getiter_expr_assign": "Lets a kernel loop over a container.",
    "rewrite_semantic_constants": "`len(r)` must not become the number of a container's words.",
}


def patched(owner: Any, name: str) -> Any:
    """An attribute that is about to be changed in place, such as a registry."""
    assert name in REASONS, f"the table of patches lacks {name}"
    return getattr(owner, name, None)


def replace(owner: Any, name: str, new: Any) -> None:
    patched(owner, name)
    setattr(owner, name, new)


@contextlib.contextmanager
def replaced(owner: Any, name: str, new: Any) -> Iterator[None]:
    patched(owner, name)
    old = vars(owner).get(name)
    setattr(owner, name, new)
    try:
        yield
    finally:
        delattr(owner, name) if old is None else setattr(owner, name, old)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper takes the old function first."""
    wrapped = patched(owner, name)
    new = functools.wraps(wrapped)(lambda *args, **named: wrapper(wrapped, *args, **named))
    setattr(owner, name, new)
