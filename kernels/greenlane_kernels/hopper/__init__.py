"""Warp-specialised Gluon kernels for compute capability 9.

Gluon is experimental and changes between releases, so they are imported and used with Triton 3.6 alone.
"""

import functools

import torch
import triton
from torch import Tensor

__all__ = ["backward", "forward", "fp8_forward", "suits"]

KNOWN_TRITON = triton.__version__.startswith("3.6.")
# With fewer queries, most of a tile would be padding, and the portable kernel's split keys do better.
MIN_QUERIES = 33

if KNOWN_TRITON:
    from greenlane_kernels.hopper.backward_pass import backward
    from greenlane_kernels.hopper.forward_pass import forward
    from greenlane_kernels.hopper.quantize import fp8_forward


def suits(q: Tensor, k: Tensor, v: Tensor, scale: float) -> bool:
    return (
        KNOWN_TRITON
        and q.is_cuda
        and _is_hopper(q.device.index)
        and q.dtype in (torch.float16, torch.bfloat16)
        and q.shape[3] in (64, 128)
        and q.shape[3] == v.shape[3]
        and q.shape[2] >= MIN_QUERIES
        and q.numel() > 0
        and k.numel() > 0
        and scale > 1e-20  # A row's peak is found before scaling.
    )


@torch.compiler.assume_constant_result
def _is_hopper(index: int) -> bool:
    return _capability(index) == 9


@functools.cache
def _capability(index: int) -> int:
    return torch.cuda.get_device_capability(index)[0]
