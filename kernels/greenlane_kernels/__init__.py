"""Fused attention for PyTorch, and under `greenlane_kernels.jax` for JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenlane_kernels.api import attention, choose_backend
    from greenlane_kernels.backends import UnsupportedCall
    from greenlane_kernels.fp8 import Fp8Attention
    from greenlane_kernels.ring import ring_attention

__all__ = ["Fp8Attention", "UnsupportedCall", "attention", "choose_backend", "ring_attention"]

_HOMES = {
    "Fp8Attention": "fp8",
    "UnsupportedCall": "backends",
    "attention": "api",
    "choose_backend": "api",
    "ring_attention": "ring",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the JAX side works without PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_HOMES[name]}")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "triton"):
            raise
        raise ImportError(f"{name} needs {error.name}: pip install 'greenlane[torch]'") from error
    globals()[name] = getattr(module, name)
    return globals()[name]
