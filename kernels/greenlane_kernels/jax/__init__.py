"""Attention for JAX, with the shapes and meanings of the PyTorch call."""

from greenlane_kernels.jax.api import SelfAttention, attention

__all__ = ["SelfAttention", "attention"]
