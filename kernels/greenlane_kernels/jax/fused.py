"""Fused attention as Pallas kernels: compiled through Triton on a GPU, interpreted elsewhere."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pl_triton

from greenlane_kernels.geometry import Band

# A running maximum starts here and not at -inf, so that a row with no keys never computes inf - inf.
LOWEST = -1e30

Ref = Any
Shape: Callable[..., Any] = jax.ShapeDtypeStruct


class Plan(NamedTuple):
    band: Band
    scale: float
    k_len: int
    block: int


def attention(q: Array, k: Array, v: Array, offset: Array, band: Band, scale: float) -> Array:
    """Pads to whole blocks and a power-of-two head size, which is all that the kernels handle."""
    q_len, dim = q.shape[2:]
    width = max(16, 1 << (dim - 1).bit_length())
    plan = Plan(band, scale, k.shape[2], 64 if width * q.dtype.itemsize <= 256 else 32)
    q, k, v = (
        jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % plan.block), (0, width - dim))) for x in (q, k, v)
    )
    out: Array = _padded_attention(plan, q, k, v, jnp.maximum(offset, LOWEST))
    return out[:, :, :q_len, :dim]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _padded_attention(plan: Plan, q: Array, k: Array, v: Array, offset: Array) -> Array:
    return _forward(plan, q, k, v, offset)[0]


def _forward(plan: Plan, q: Array, k: Array, v: Array, offset: Array) -> tuple[Array, tuple[Array, ...]]:
    sinks = jnp.broadcast_to(offset[:, None], q.shape[:3])
    out, lse = _call(_forward_kernel, plan, owned=(q, sinks), walked=(k, v), results=(q, sinks))
    return out, (q, k, v, offset, out, lse)


def _backward(plan: Plan, saved: tuple[Array, ...], d_out: Array) -> tuple[Array, ...]:
    q, k, v, offset, out, lse = saved
    delta = jnp.sum(out.astype(jnp.float32) * d_out, axis=3)
    rows = (q, d_out, lse, delta)
    (dq,) = _call(_query_kernel, plan, owned=rows, walked=(k, v), results=(q,))
    # Each query head makes its own share of dk and dv.
    share = Shape((*q.shape[:2], *k.shape[2:]), jnp.float32)
    shares = _call(_key_kernel, plan, owned=(k, v), walked=rows, results=(share, share))
    dk, dv = (x.reshape(*k.shape[:2], -1, *k.shape[2:]).sum(axis=2).astype(k.dtype) for x in shares)
    return dq, dk, dv, -jnp.sum(jnp.exp(offset[:, None] - lse) * delta, axis=(0, 2))


_padded_attention.defvjp(_forward, _backward)


def _call(
    kernel: Callable[..., None],
    plan: Plan,
    owned: tuple[Array, ...],
    walked: tuple[Array, ...],
    results: tuple[Any, ...],
) -> Any:
    """A program gets one block of each `owned` array and of each result, and a whole head of each `walked`."""
    batch, heads, length = results[0].shape[:3]

    def spec(x: Any, whole: bool) -> pl.BlockSpec:
        group, tail = heads // x.shape[1], x.shape[3:]
        return pl.BlockSpec(
            (None, None, x.shape[2] if whole else plan.block, *tail),
            lambda block, head, item: (
                item,
                lax.div(head, jnp.int32(group)),
                0 if whole else block,
                *(0 for _ in tail),
            ),
        )

    return pl.pallas_call(
        partial(kernel, plan),
        grid=(length // plan.block, heads, batch),
        in_specs=[spec(x, False) for x in owned] + [spec(x, True) for x in walked],
        out_specs=[spec(x, False) for x in results],
        out_shape=[Shape(x.shape, x.dtype) for x in results],
        compiler_params=pl_triton.CompilerParams(num_warps=4, num_stages=2),
        interpret=jax.default_backend() != "gpu",
    )(*owned, *walked)


def _product(a: Array, b: Array) -> Array:
    precision = "highest" if b.dtype == jnp.float32 else "default"
    return jnp.dot(a.astype(b.dtype), b, precision=precision, preferred_element_type=jnp.float32)


def _logits(plan: Plan, q: Array, k: Array, q_block: Array, k_block: Array) -> Array:
    positions = jnp.arange(plan.block, dtype=jnp.int32)
    queries, keys = (q_block * plan.block + positions)[:, None], (k_block * plan.block + positions)[None, :]
    seen = (keys - queries >= plan.band.low) & (keys - queries <= plan.band.high) & (keys < plan.k_len)
    return jnp.where(seen, _product(q, k.T) * plan.scale, -jnp.inf)


def _blocks_in_reach(plan: Plan, block: Array, low: int, high: int, length: int) -> tuple[Array, Array]:
    size = jnp.int32(plan.block)
    begin = lax.div(jnp.maximum(block * size + low, 0), size)
    return begin, lax.div(jnp.clip((block + 1) * size + high, 0, length) + size - 1, size)


def _forward_kernel(
    plan: Plan, q_ref: Ref, sink_ref: Ref, k_ref: Ref, v_ref: Ref, out_ref: Ref, lse_ref: Ref
) -> None:
    mine, q, sink = pl.program_id(0), q_ref[...], sink_ref[...]

    def visit(block: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        acc, peak, total = state
        keys = pl.ds(block * plan.block, plan.block)
        logits = _logits(plan, q, k_ref[keys, :], mine, block)
        new_peak = jnp.maximum(peak, logits.max(axis=1))
        weights, shrink = jnp.exp(logits - new_peak[:, None]), jnp.exp(peak - new_peak)
        acc = acc * shrink[:, None] + _product(weights, v_ref[keys, :])
        return acc, new_peak, total * shrink + weights.sum(axis=1)

    start = (jnp.zeros(q.shape, jnp.float32), sink, jnp.ones_like(sink))
    acc, peak, total = lax.fori_loop(*_blocks_in_reach(plan, mine, *plan.band, plan.k_len), visit, start)
    out_ref[...] = (acc / total[:, None]).astype(out_ref.dtype)
    lse_ref[...] = peak + jnp.log(total)


def _query_kernel(
    plan: Plan, q_ref: Ref, do_ref: Ref, lse_ref: Ref, delta_ref: Ref, k_ref: Ref, v_ref: Ref, dq_ref: Ref
) -> None:
    mine, q, d_out, lse, delta = pl.program_id(0), q_ref[...], do_ref[...], lse_ref[...], delta_ref[...]

    def visit(block: Array, dq: Array) -> Array:
        keys = pl.ds(block * plan.block, plan.block)
        k = k_ref[keys, :]
        weights = jnp.exp(_logits(plan, q, k, mine, block) - lse[:, None])
        return dq + _product(weights * (_product(d_out, v_ref[keys, :].T) - delta[:, None]), k)

    reach = _blocks_in_reach(plan, mine, *plan.band, plan.k_len)
    dq_ref[...] = (lax.fori_loop(*reach, visit, jnp.zeros(q.shape, jnp.float32)) * plan.scale).astype(q.dtype)


def _key_kernel(
    plan: Plan,
    k_ref: Ref,
    v_ref: Ref,
    q_ref: Ref,
    do_ref: Ref,
    lse_ref: Ref,
    delta_ref: Ref,
    dk_ref: Ref,
    dv_ref: Ref,
) -> None:
    mine, k, v = pl.program_id(0), k_ref[...], v_ref[...]

    def visit(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        queries = pl.ds(block * plan.block, plan.block)
        q, d_out = q_ref[queries, :], do_ref[queries, :]
        weights = jnp.exp(_logits(plan, q, k, block, mine) - lse_ref[queries][:, None])
        d_logits = weights * (_product(d_out, v.T) - delta_ref[queries][:, None])
        return sums[0] + _product(d_logits.astype(q.dtype).T, q), sums[1] + _product(
            weights.astype(q.dtype).T, d_out
        )

    zeros = jnp.zeros(k.shape, jnp.float32)
    reach = _blocks_in_reach(plan, mine, -plan.band.high, -plan.band.low, q_ref.shape[0])
    dk, dv_ref[...] = lax.fori_loop(*reach, visit, (zeros, zeros))
    dk_ref[...] = dk * plan.scale
