"""Hooks into numba-cuda-mlir's launcher, for the launches of all its kernels."""

import functools
from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import descriptor

from ..rewriting import wrap


@functools.cache
def call_before_first_launch(notify: Callable[[int, str], None]) -> None:
    """`notify` gets the handle of each new kernel's library, and the kernel's name."""

    def compile_kernel(compile_it: Callable[..., Any], dispatcher: Any, arguments: Any) -> Any:
        cubin, name, is_cooperative, own_hook, *rest = compile_it(dispatcher, arguments)

        def hook(library: int) -> None:
            notify(library, name)
            if own_hook:
                own_hook(library)

        return cubin, name, is_cooperative, hook, *rest

    wrap(descriptor.MLIRDispatcher, "_compile", compile_kernel)


@functools.cache
def call_after_each_launch(notify: Callable[[Any], None]) -> None:
    """`notify` gets the stream that the launch named, or None."""

    def launch_kernel(launch: Callable[..., Any], configured: Any, *arguments: Any) -> Any:
        result = launch(configured, *arguments)
        notify(configured._launch_stream)
        return result

    wrap(descriptor._ArgMarshaller, "_launch", launch_kernel)
