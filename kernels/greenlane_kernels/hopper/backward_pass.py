"""The backward pass on Hopper, in one sweep.

A program owns 128 keys and walks the queries that see them. Two warpgroups each keep dk and dv for 64
keys in registers, and leave the logits' gradient in shared memory. A third loads the queries, turns that
gradient into a share of dq, and has the copy engine add it to a float32 sum in global memory.
"""

from typing import Any, NamedTuple

import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from greenlane_kernels.geometry import Band
from greenlane_kernels.hopper import dq_sums, parts
from greenlane_kernels.hopper.parts import LOG2_E, ROWS, Pipe
from greenlane_kernels.launch import launch

KEYS = gl.constexpr(128)
STAGES = gl.constexpr(3)
_UNSWIZZLED = gl.NVMMASharedLayout(0, 32, 2)


class Problem(NamedTuple):
    scale: Any
    low: Any
    high: Any
    k_len: Any
    batch: Any
    kv_head: Any
    group: Any
    first_key: Any
    begin: Any  # The blocks of queries that see these keys, in each head of the group.
    end: Any
    first_index: Any  # Where the group's first head starts, among the blocks of all heads.
    blocks: Any  # In one head.


class Shared(NamedTuple):
    k: Any
    v: Any
    q: Any
    d_out: Any
    lse: Any
    delta: Any
    d_logits: Any
    dq: Any
    kv_pipe: Pipe
    q_pipe: Pipe
    d_logits_pipe: Pipe


def backward(
    d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, band: Band, scale: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, heads, q_len, dim = q.shape
    kv_heads, k_len = k.shape[1:3]
    group, rows = heads // kv_heads, ROWS.value
    sums, statistics, delta = dq_sums.prepare(d_out, out, lse)
    dk, dv = k.new_empty(k.shape), k.new_empty(k.shape)
    section = parts.section(
        batch * kv_heads, group * q_len * dim * (2 * q.element_size() + sums.element_size())
    )
    launch(
        _backward, q.device, batch * kv_heads * triton.cdiv(k_len, KEYS.value),
        *(parts.descriptor(x, rows, dim) for x in (q, d_out, k, v, dk, dv)),
        TensorDescriptor.from_tensor(statistics.view(-1, rows), [1, rows], _UNSWIZZLED),
        TensorDescriptor.from_tensor(sums.view(-1, 256), [16, 256], _UNSWIZZLED),
        float(scale), *band, batch * kv_heads, kv_heads, group, q_len, k_len, section,
        num_warps=4, maxnreg=168,
    )  # fmt: skip
    return dq_sums.finish(sums, q, scale), dk, dv, delta


@gluon.jit(do_not_specialize=["low", "high", "planes", "kv_heads", "group", "q_len", "k_len", "section"])
def _backward(
    q: gl.tensor, d_out: gl.tensor, k: gl.tensor, v: gl.tensor, dk: gl.tensor, dv: gl.tensor,
    statistics: gl.tensor, sums: gl.tensor, scale: gl.tensor, low: gl.tensor, high: gl.tensor,
    planes: gl.tensor, kv_heads: gl.tensor, group: gl.tensor, q_len: gl.tensor, k_len: gl.tensor,
    section: gl.tensor,
) -> None:  # fmt: skip
    plane, rank = parts.place(gl.program_id(0), planes, gl.cdiv(k_len, KEYS), section)
    first_key = rank * KEYS
    begin, end = parts.blocks_in_reach(first_key, first_key + KEYS - 1, -high, -low, q_len, ROWS)
    blocks = gl.cdiv(q_len, ROWS)
    problem = Problem(
        scale, low, high, k_len, plane // kv_heads, plane % kv_heads, group,
        first_key, begin, end, plane * group * blocks, blocks,
    )  # fmt: skip
    shared = Shared(
        parts.allocate_tiles(k, 2),
        parts.allocate_tiles(v, 2),
        parts.allocate_tiles(q, STAGES),
        parts.allocate_tiles(d_out, STAGES),
        gl.allocate_shared_memory(gl.float32, [STAGES, ROWS], gl.NVMMASharedLayout(0, 32, 1)),
        gl.allocate_shared_memory(gl.float32, [STAGES, ROWS], gl.NVMMASharedLayout(0, 32, 1)),
        gl.allocate_shared_memory(q.dtype, [2 * 2, ROWS, ROWS], parts.tile_layout(ROWS, q.dtype)),
        gl.allocate_shared_memory(gl.float32, [q.block_shape[3] // ROWS, 16, 256], sums.layout),
        parts.new_pipe(1, 1, 1),
        parts.new_pipe(STAGES, 1, 2),
        parts.new_pipe(2, 2, 1),
    )
    gl.warp_specialize(
        [
            (_query_gradient, (problem, shared, q, d_out, k, v, statistics, sums)),
            (_key_gradients, (problem, shared, dk, dv, 0)),
            (_key_gradients, (problem, shared, dk, dv, 1)),
        ],
        [4, 4],
        [216, 216],
    )


@gluon.jit
def _key_gradients(problem: Problem, shared: Shared, dk: gl.tensor, dv: gl.tensor, ME: gl.constexpr) -> None:
    """Works on transposed logits, keys by queries, so that they are left operands as they stand."""
    DIM: gl.constexpr = shared.q.shape[2]
    # Small heads leave registers for k and v, and for the logits and the weights' gradient at once.
    ROOMY: gl.constexpr = DIM == 64
    dtype: gl.constexpr = shared.q.dtype
    layout: gl.constexpr = parts.product_layout(ROWS, dtype)
    operand: gl.constexpr = parts.operand_layout(DIM, dtype)
    key = problem.first_key + ME * ROWS
    unused = gl.zeros([ROWS, ROWS], gl.float32, layout)
    dk_acc = gl.zeros([ROWS, DIM], gl.float32, parts.product_layout(DIM, dtype))
    dv_acc = gl.zeros([ROWS, DIM], gl.float32, parts.product_layout(DIM, dtype))
    steps = problem.group * (problem.end - problem.begin)
    block = problem.begin
    mbarrier.wait(shared.kv_pipe.full.index(0), 0)
    if ROOMY:
        k, v = shared.k.index(ME).load(operand), shared.v.index(ME).load(operand)
    for step in range(steps):
        slot = parts.wait_full(shared.q_pipe, step)
        q, d_out = shared.q.index(slot), shared.d_out.index(slot)
        if not ROOMY:
            k, v = shared.k.index(_each_time(ME, step)), shared.v.index(_each_time(ME, step))
        logits = warpgroup_mma(k, q.permute((1, 0)), unused, use_acc=False, is_async=True)
        if ROOMY:
            d_weights = warpgroup_mma(v, d_out.permute((1, 0)), unused, use_acc=False, is_async=True)
        logits = warpgroup_mma_wait(1 if ROOMY else 0, deps=[logits])
        weights = _weights(problem, logits, shared.lse.index(slot), key, block)
        weights_operand = gl.convert_layout(weights.to(dtype), operand)
        if ROOMY:
            d_weights, weights = warpgroup_mma_wait(0, deps=[d_weights, weights])
        else:
            dv_acc = warpgroup_mma(weights_operand, d_out, dv_acc, is_async=True)
            d_weights = warpgroup_mma(v, d_out.permute((1, 0)), unused, use_acc=False, is_async=True)
            d_weights = warpgroup_mma_wait(0, deps=[d_weights])
            weights = parts.widened(weights.to(dtype))
        delta = shared.delta.index(slot).load(gl.SliceLayout(0, layout))
        d_logits = (weights * (d_weights - delta[None, :])).to(dtype)
        if ROOMY:
            dv_acc = warpgroup_mma(weights_operand, d_out, dv_acc, is_async=True)
        dk_acc = warpgroup_mma(gl.convert_layout(d_logits, operand), q, dk_acc, is_async=True)

        handover = parts.wait_empty(shared.d_logits_pipe, step)
        shared.d_logits.index(2 * handover + ME).store(d_logits)
        fence_async_shared()
        mbarrier.arrive(shared.d_logits_pipe.full.index(handover))
        dv_acc, dk_acc = warpgroup_mma_wait(0, deps=[dv_acc, dk_acc])
        parts.release(shared.q_pipe, step)
        block = gl.where(block + 1 == problem.end, problem.begin, block + 1)

    at = (problem.batch, problem.kv_head, key, 0)
    parts.store_tile(dv, at, shared.v.index(ME), dv_acc)
    # dk goes out through the keys' buffer, which the last share of dq still reads.
    parts.wait_empty(shared.d_logits_pipe, steps + 1)
    parts.store_tile(dk, at, shared.k.index(ME), dk_acc * problem.scale)
    tma.store_wait(0)


@gluon.jit
def _each_time(index: gl.constexpr, step: gl.tensor) -> gl.tensor:
    """`index`, hidden from the compiler, which would hoist a tile's addresses and run out of registers."""
    return index + (step >> 30)


@gluon.jit
def _weights(
    problem: Problem, logits: gl.tensor, lse: gl.shared_memory_descriptor, key: gl.tensor, block: gl.tensor
) -> gl.tensor:
    layout: gl.constexpr = logits.type.layout
    weights = gl.exp2(logits * (problem.scale * LOG2_E) - lse.load(gl.SliceLayout(0, layout))[None, :])
    start = block * ROWS
    seen_by_all_until = gl.minimum(start + problem.high + 1, problem.k_len)
    if (key < start + ROWS - 1 + problem.low) | (key + ROWS > seen_by_all_until):
        keys = key + gl.arange(0, ROWS, gl.SliceLayout(1, layout))
        highest = gl.where(keys < problem.k_len, keys - problem.low - start, -1)
        weights = parts.keep_band(weights, keys - problem.high - start, highest, 0.0)
    return weights


@gluon.jit
def _query_gradient(
    problem: Problem, shared: Shared, q: gl.tensor, d_out: gl.tensor, k: gl.tensor, v: gl.tensor,
    statistics: gl.tensor, sums: gl.tensor,
) -> None:  # fmt: skip
    ready = shared.kv_pipe.full.index(0)
    mbarrier.expect(ready, 4 * k.block_type.nbytes)
    for half in gl.static_range(2):
        at = (problem.batch, problem.kv_head, problem.first_key + half * ROWS, 0)
        parts.load_tile(k, at, ready, shared.k.index(half))
        parts.load_tile(v, at, ready, shared.v.index(half))

    # Each is a head of the group and a block of its queries.
    summing = (gl.to_tensor(0), problem.begin)
    loading = summing
    steps = problem.group * (problem.end - problem.begin)
    for step in range(gl.minimum(steps, STAGES - 1)):
        _send_queries(problem, shared, q, d_out, statistics, loading, step)
        loading = _after(problem, loading)
    mbarrier.wait(ready, 0)
    for step in range(steps):
        if step + STAGES - 1 < steps:
            _send_queries(problem, shared, q, d_out, statistics, loading, step + STAGES - 1)
            loading = _after(problem, loading)
        _add_share(shared, sums, _index(problem, summing), step)
        summing = _after(problem, summing)
    tma.store_wait(0)


@gluon.jit
def _after(problem: Problem, place: gl.tuple) -> tuple[gl.tensor, gl.tensor]:
    member, block = place
    wraps = block + 1 == problem.end
    return member + wraps.to(gl.int32), gl.where(wraps, problem.begin, block + 1)


@gluon.jit
def _index(problem: Problem, place: gl.tuple) -> gl.tensor:
    member, block = place
    return problem.first_index + member * problem.blocks + block


@gluon.jit
def _send_queries(
    problem: Problem, shared: Shared, q: gl.tensor, d_out: gl.tensor, statistics: gl.tensor,
    place: gl.tuple, step: gl.tensor,
) -> None:  # fmt: skip
    member, block = place
    slot = parts.wait_empty(shared.q_pipe, step)
    ready = shared.q_pipe.full.index(slot)
    at = (problem.batch, problem.kv_head * problem.group + member, block * ROWS, 0)
    mbarrier.expect(ready, 2 * q.block_type.nbytes + 2 * statistics.block_type.nbytes)
    parts.load_tile(q, at, ready, shared.q.index(slot))
    parts.load_tile(d_out, at, ready, shared.d_out.index(slot))
    parts.load_tile(statistics, (2 * _index(problem, place), 0), ready, shared.lse.index(slot))
    parts.load_tile(statistics, (2 * _index(problem, place) + 1, 0), ready, shared.delta.index(slot))


@gluon.jit
def _add_share(shared: Shared, sums: gl.tensor, index: gl.tensor, step: gl.tensor) -> None:
    """Adds these keys' share of one block of dq, 64 columns at a time, in the order that `dq_sums` reads."""
    PIECES: gl.constexpr = shared.dq.shape[0]
    slot = parts.wait_full(shared.d_logits_pipe, step)
    for piece in gl.static_range(PIECES):
        share = gl.zeros([ROWS, ROWS], gl.float32, parts.product_layout(ROWS, shared.k.dtype))
        for half in gl.static_range(2):
            d_logits = shared.d_logits.index(2 * slot + half).permute((1, 0))
            keys = shared.k.index(_each_time(half, step))
            if PIECES > 1:
                keys = keys.slice(piece * ROWS, ROWS, dim=1)
            share = warpgroup_mma(d_logits, keys, share, use_acc=half == 1, is_async=True)
        share = warpgroup_mma_wait(0, deps=[share])
        if piece == PIECES - 1:
            parts.release(shared.d_logits_pipe, step)
        tma.store_wait(PIECES - 1)
        staging = shared.dq.index(piece)
        staging.store(share.reshape(4, 2, 8, 8, 4, 2).permute(3, 0, 2, 4, 1, 5).reshape(16, 256))
        fence_async_shared()
        gl.thread_barrier()
        parts.add_to_global(sums, ((index * PIECES + piece) * 16, 0), staging)
