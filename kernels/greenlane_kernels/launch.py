"""Runs a Triton kernel where its tensors are: compiled on a GPU, interpreted on the CPU."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

# The interpreter keeps the running program's id in a global.
_INTERPRETER_LOCK = threading.Lock()


class Strided(NamedTuple):
    """A (batch, heads, length, dim) tensor as a kernel argument: its start and its first three strides."""

    start: Any
    batch: Any
    head: Any
    row: Any


def strided(x: torch.Tensor) -> Strided:
    return Strided(x, *x.stride()[:3])


def launch(kernel: Any, device: torch.device, programs: int, *args: Any, **kwargs: Any) -> None:
    if device.type == "cuda":
        with torch.cuda.device(device):
            kernel[(programs,)](*args, **kwargs)
    else:
        with _INTERPRETER_LOCK, _interpreting():
            _interpreted(kernel.fn)[(programs,)](*args, **kwargs)


@functools.cache
def multiprocessors(device: torch.device) -> int:
    """How many programs fill the device. The CPU claims a few, so that it takes the same paths."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


@functools.cache
def _interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


@contextmanager
def _interpreting() -> Iterator[None]:
    """Does for one launch what TRITON_INTERPRET does for a process.

    That variable works only if set before anything imports Triton, and would slow every other
    kernel of the caller's. So calls between jitted functions are redirected, and then put back.
    """
    import numpy
    from triton.runtime import interpreter

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return _interpreted(function.fn).rewrite()(*args, **kwargs)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_any_numpy(tensor: Any, scope: Any) -> None:
        # Scalars are arrays of one element, which int() refuses from NumPy 2.4.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    with (
        mock.patch.object(JITFunction, "__call__", call),
        mock.patch.object(interpreter, "_patch_lang_tensor", patch_tensor_for_any_numpy),
        numpy.errstate(all="ignore"),
    ):
        standard_library = interpreter._patch_lang(tl.max.fn)
        try:
            yield
        finally:
            standard_library.restore()
