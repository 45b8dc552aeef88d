"""The JAX call, and a layer around it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from greenlane_kernels.geometry import Band, Window, band_of, check_shapes
from greenlane_kernels.jax import fused


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    window: Window = None,
    softmax_offset: Array | None = None,
    scale: float | None = None,
    backend: str = "fused",
) -> Array:
    """As `greenlane_kernels.attention`. `backend` is "fused" (Pallas kernels) or "unfused"."""
    check_shapes(q.shape, k.shape, v.shape, None if softmax_offset is None else softmax_offset.shape)
    if not q.dtype == k.dtype == v.dtype or not jnp.issubdtype(q.dtype, jnp.floating):
        raise ValueError(
            f"q, k and v are {q.dtype}, {k.dtype} and {v.dtype}; they must share one floating type"
        )
    if softmax_offset is None:
        softmax_offset = jnp.full(q.shape[1], -jnp.inf, jnp.float32)
    if softmax_offset.dtype != jnp.float32:
        raise ValueError(f"softmax_offset is {softmax_offset.dtype}; it must be float32")
    scale = q.shape[3] ** -0.5 if scale is None else float(scale)
    if not math.isfinite(scale):
        raise ValueError(f"scale is {scale}; it must be a finite number")
    band = band_of(q.shape[2], k.shape[2], causal, window)
    if backend not in ("fused", "unfused"):
        raise ValueError(f"backend is {backend!r}; it must be 'fused' or 'unfused'")
    if backend == "unfused" or q.size == 0 or k.size == 0:
        return _unfused(q, k, v, softmax_offset, band, scale)
    if q.dtype not in (jnp.float16, jnp.bfloat16, jnp.float32) or not q.shape[3] == v.shape[3] <= 256:
        raise ValueError("backend 'fused' needs 16 or 32 bits and one head size up to 256; use 'unfused'")
    return fused.attention(q, k, v, softmax_offset, band, scale)


def _unfused(q: Array, k: Array, v: Array, offset: Array, band: Band, scale: float) -> Array:
    wide = jnp.promote_types(q.dtype, jnp.float32)
    k, v = (jnp.repeat(x.astype(wide), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    logits = jnp.einsum("bhqd,bhkd->bhqk", q.astype(wide), k, precision="highest") * scale
    diagonal = jnp.arange(k.shape[2]) - jnp.arange(q.shape[2])[:, None]
    logits = jnp.where((diagonal >= band.low) & (diagonal <= band.high), logits, -jnp.inf)
    # The offset is one more key, with no value. It is finite, so a query that sees nothing gives zeros.
    sink = jnp.broadcast_to(jnp.maximum(offset, fused.LOWEST)[:, None, None], (*q.shape[:3], 1))
    weights = jax.nn.softmax(jnp.concatenate([logits, sink], axis=3), axis=3)[..., :-1]
    return jnp.einsum("bhqk,bhkd->bhqd", weights, v, precision="highest").astype(q.dtype)


@dataclass(frozen=True, kw_only=True)
class SelfAttention:
    """Projections around `attention`, with a learnable `softmax_offset`.

    Both back ends take the same parameter tree, so a checkpoint of one runs on the other.
    """

    heads: int
    head_dim: int
    kv_heads: int | None = None
    causal: bool = False
    window: Window = None
    backend: str = "fused"

    def init(self, key: Array, features: int) -> dict[str, Array]:
        kv_shape = (features, self.kv_heads or self.heads, self.head_dim)
        shapes = {
            "query": (features, self.heads, self.head_dim),
            "key": kv_shape,
            "value": kv_shape,
            "out": (self.heads, self.head_dim, features),
        }
        params = {"softmax_offset": jnp.zeros(self.heads, jnp.float32)}
        for (name, shape), subkey in zip(shapes.items(), jax.random.split(key, 4), strict=True):
            fan_in = self.heads * self.head_dim if name == "out" else features
            params[name] = jax.random.normal(subkey, shape, jnp.float32) * fan_in**-0.5
        return params

    def apply(self, params: Mapping[str, Array], x: Array) -> Array:
        """`x` is (batch, length, features); its type is the one computed in."""
        q, k, v = (
            jnp.einsum("blf,fhd->bhld", x, params[name].astype(x.dtype)) for name in ("query", "key", "value")
        )
        offset = params["softmax_offset"]
        out = attention(
            q, k, v, causal=self.causal, window=self.window, softmax_offset=offset, backend=self.backend
        )
        return jnp.einsum("bhld,hdf->blf", out, params["out"].astype(x.dtype))
