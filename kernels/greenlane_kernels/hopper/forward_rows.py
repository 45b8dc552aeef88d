"""What one warpgroup of the Hopper forward kernel does with its 64 rows of each tile.

`turn` counts a program's tiles and `step` its blocks of keys; both index the pipes.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from greenlane_kernels.hopper import parts
from greenlane_kernels.hopper.parts import LOG2_E, ROWS, Pipe

KEYS = gl.constexpr(128)
LOWEST = gl.constexpr(-1e30)
# FP8 weights are multiplied by 2 to this power, to use the format's range.
FP8_HEADROOM = gl.constexpr(8.0)


class Problem(NamedTuple):
    scale: Any  # In base 2.
    low: Any
    high: Any
    planes: Any  # Batch times heads.
    heads: Any
    group: Any
    q_len: Any
    k_len: Any


class Results(NamedTuple):
    out: Any
    lse: Any
    out_scale: Any
    softmax_offset: Any
    has_offset: Any


class Shared(NamedTuple):
    q: Any
    k: Any
    v: Any
    out: Any
    notes: Any  # The batch, head and first row of each tile in `q`.
    q_pipe: Pipe
    k_pipe: Pipe
    v_pipe: Pipe


@gluon.jit
def attend_overlapped(problem: Problem, shared: Shared, results: Results, ME: gl.constexpr) -> None:
    """Starts each block's logits together with the weighted sum of the block before, even across tiles."""
    DIM: gl.constexpr = shared.k.shape[2]
    dtype: gl.constexpr = shared.k.dtype
    no_peak = gl.full([ROWS], LOWEST, gl.float32, gl.SliceLayout(1, parts.product_layout(KEYS, dtype)))
    turn = gl.to_tensor(0)
    step = gl.to_tensor(0)
    batch, head, first = _next_tile(shared, turn)
    begin, end = key_blocks(problem, shared, first)
    logits = _start_logits(shared, _queries(shared, turn, ME), parts.wait_full(shared.k_pipe, step))
    logits = warpgroup_mma_wait(0, deps=[logits])
    parts.release(shared.k_pipe, step)
    weights, peak = _softmax(problem, _masked(problem, logits, first + ME * ROWS, begin), no_peak, dtype)
    total = gl.sum(weights, 1)
    weights = _packed_operand(weights, DIM, dtype)

    while batch >= 0:
        row = first + ME * ROWS
        offset = _offset(results, head)
        acc = gl.zeros([ROWS, DIM], gl.float32, parts.product_layout(DIM, dtype))
        q = _queries(shared, turn, ME).load(parts.operand_layout(KEYS, dtype))
        for block in range(begin + 1, end):
            step += 1
            weights, acc, new_peak, added = _step(problem, shared, q, weights, acc, peak, row, block, step)
            shrink = gl.exp2(peak - new_peak)
            acc, peak, total = _scale_rows(acc, shrink), new_peak, total * shrink + added

        parts.release(shared.q_pipe, turn)
        turn += 1
        step += 1
        next_batch, next_head, first = _next_tile(shared, turn)
        begin, end = key_blocks(problem, shared, first)
        weights, acc, next_peak, next_total = _step(
            problem, shared, _queries(shared, turn, ME), weights, acc, no_peak, first + ME * ROWS, begin, step
        )
        _finish(problem, shared, results, acc, peak, total, offset, batch, head, row, ME)
        batch, head, peak, total = next_batch, next_head, next_peak, next_total
    tma.store_wait(0)


@gluon.jit
def _step(
    problem: Problem, shared: Shared, q: gl.tensor, last_weights: gl.tensor, acc: gl.tensor, peak: gl.tensor,
    row: gl.tensor, block: gl.tensor, step: gl.tensor,
) -> tuple[gl.tensor, gl.tensor, gl.tensor, gl.tensor]:  # fmt: skip
    """Adds the last block's values to `acc` while it finds this block's weights, peak and total."""
    dtype: gl.constexpr = shared.v.dtype
    slot = parts.wait_full(shared.k_pipe, step)
    values = _values(shared, step - 1)
    logits = _start_logits(shared, q, slot)
    acc = warpgroup_mma(parts.unpacked(last_weights, dtype), values, acc, is_async=True)
    logits = warpgroup_mma_wait(1, deps=[logits])
    parts.release(shared.k_pipe, step)
    weights, peak = _softmax(problem, _masked(problem, logits, row, block), peak, dtype)
    total = gl.sum(weights, 1)
    # This wait passes at once. Its loop keeps the assembler from moving the next one above the softmax.
    parts.wait_full(shared.v_pipe, step - 1)
    acc, weights, total = warpgroup_mma_wait(0, deps=[acc, weights, total])
    parts.release(shared.v_pipe, step - 1)
    return _packed_operand(weights, acc.shape[1], dtype), acc, peak, total


@gluon.jit
def attend_in_order(
    problem: Problem, shared: Shared, results: Results, log2_threshold: gl.tensor, ME: gl.constexpr
) -> None:
    """One block at a time: this needs fewer registers, and can skip a block once it has seen the logits."""
    DIM: gl.constexpr = shared.k.shape[2]
    dtype: gl.constexpr = shared.k.dtype
    row_layout: gl.constexpr = gl.SliceLayout(1, parts.product_layout(KEYS, dtype))
    turn = gl.to_tensor(0)
    step = gl.to_tensor(0)
    batch, head, first = _next_tile(shared, turn)
    while batch >= 0:
        row = first + ME * ROWS
        peak = gl.full([ROWS], LOWEST, gl.float32, row_layout)
        total = gl.zeros([ROWS], gl.float32, row_layout)
        acc = gl.zeros([ROWS, DIM], gl.float32, parts.product_layout(DIM, dtype))
        begin, end = key_blocks(problem, shared, first)
        for block in range(begin, end):
            logits = _start_logits(shared, _queries(shared, turn, ME), parts.wait_full(shared.k_pipe, step))
            logits = warpgroup_mma_wait(0, deps=[logits])
            parts.release(shared.k_pipe, step)
            logits = _masked(problem, logits, row, block)
            if log2_threshold is None:
                acc, peak, total = _add_block(problem, shared, logits, acc, peak, total, step)
            else:
                valid = row + gl.arange(0, ROWS, row_layout) < problem.q_len
                negligible = gl.max(logits, 1) * problem.scale - peak < log2_threshold
                if gl.max((valid & ~negligible).to(gl.int32), 0) > 0:
                    acc, peak, total = _add_block(problem, shared, logits, acc, peak, total, step)
                else:
                    parts.wait_full(shared.v_pipe, step)
            parts.release(shared.v_pipe, step)
            step += 1
        parts.release(shared.q_pipe, turn)
        _finish(problem, shared, results, acc, peak, total, _offset(results, head), batch, head, row, ME)
        turn += 1
        batch, head, first = _next_tile(shared, turn)
    # The spare tile's keys must have landed before the program ends.
    parts.wait_full(shared.k_pipe, step)
    tma.store_wait(0)


@gluon.jit
def _add_block(
    problem: Problem, shared: Shared, logits: gl.tensor, acc: gl.tensor, peak: gl.tensor, total: gl.tensor,
    step: gl.tensor,
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:  # fmt: skip
    dtype: gl.constexpr = shared.v.dtype
    weights, new_peak = _softmax(problem, logits, peak, dtype)
    shrink = gl.exp2(peak - new_peak)
    total = total * shrink + gl.sum(weights, 1)
    acc = _scale_rows(acc, shrink)
    operand = parts.unpacked(_packed_operand(weights, acc.shape[1], dtype), dtype)
    acc = warpgroup_mma(operand, _values(shared, step), acc, is_async=True)
    return warpgroup_mma_wait(0, deps=[acc]), new_peak, total


@gluon.jit
def _values(shared: Shared, step: gl.tensor) -> gl.shared_memory_descriptor:
    values = shared.v.index(parts.wait_full(shared.v_pipe, step))
    if shared.v.dtype.is_fp8():
        values = values.permute((1, 0))
    return values


@gluon.jit
def key_blocks(problem: Problem, shared: Shared, first: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    last = first + shared.out.shape[0] * ROWS - 1
    begin, end = parts.blocks_in_reach(first, last, problem.low, problem.high, problem.k_len, KEYS)
    return begin, end


@gluon.jit
def _next_tile(shared: Shared, turn: gl.tensor) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    at = 3 * parts.wait_full(shared.q_pipe, turn)
    return _read_note(shared, at), _read_note(shared, at + 1), _read_note(shared, at + 2)


@gluon.jit
def _read_note(shared: Shared, at: gl.tensor) -> gl.tensor:
    value = gl.max(shared.notes.index(at).load(gl.BlockedLayout([1], [32], [4], [0])), 0)
    # The shuffle tells the assembler that all lanes agree, so loop counters go in uniform registers.
    return gl.inline_asm_elementwise(
        "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r", [value], gl.int32, False, 1
    )


@gluon.jit
def _queries(shared: Shared, turn: gl.tensor, ME: gl.constexpr) -> gl.shared_memory_descriptor:
    return shared.q.index(parts.slot_of(shared.q_pipe, turn) * shared.out.shape[0] + ME)


@gluon.jit
def _offset(results: Results, head: gl.tensor) -> gl.tensor:
    return gl.load(results.softmax_offset + head, mask=results.has_offset != 0, other=float("-inf"))


@gluon.jit
def _start_logits(shared: Shared, q: gl.tensor, slot: gl.tensor) -> gl.tensor:
    unused = gl.zeros([ROWS, KEYS], gl.float32, parts.product_layout(KEYS, shared.k.dtype))
    return warpgroup_mma(q, shared.k.index(slot).permute((1, 0)), unused, use_acc=False, is_async=True)


@gluon.jit
def _masked(problem: Problem, logits: gl.tensor, row: gl.tensor, block: gl.tensor) -> gl.tensor:
    start = block * KEYS
    seen_by_all_until = gl.minimum(row + problem.high + 1, problem.k_len)
    if (start < row + ROWS - 1 + problem.low) | (start + KEYS > seen_by_all_until):
        rows = row + gl.arange(0, ROWS, gl.SliceLayout(1, logits.type.layout))
        highest = gl.minimum(rows + problem.high, problem.k_len - 1)
        logits = parts.keep_band(logits, rows + problem.low - start, highest - start, float("-inf"))
    return logits


@gluon.jit
def _softmax(
    problem: Problem, logits: gl.tensor, peak: gl.tensor, dtype: gl.constexpr
) -> tuple[gl.tensor, gl.tensor]:
    """A block's weights, relative to the new peak, which is returned too."""
    block_peak = gl.max(logits, 1) * problem.scale
    if dtype.is_fp8():
        block_peak -= FP8_HEADROOM
    peak = gl.maximum(peak, block_peak)
    return gl.exp2(logits * problem.scale - peak[:, None]), peak


@gluon.jit
def _packed_operand(weights: gl.tensor, DIM: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    if dtype.is_fp8():
        # A thread holds pairs of keys but FP8 products want fours. The values are stored in this same order.
        weights = weights.reshape(ROWS, KEYS // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(ROWS, KEYS)
    return parts.packed(gl.convert_layout(weights, parts.operand_layout(DIM, dtype)).to(dtype))


@gluon.jit
def _scale_rows(acc: gl.tensor, factors: gl.tensor) -> gl.tensor:
    return acc * gl.convert_layout(factors, gl.SliceLayout(1, acc.type.layout), assert_trivial=True)[:, None]


@gluon.jit
def _finish(
    problem: Problem, shared: Shared, results: Results, acc: gl.tensor, peak: gl.tensor, total: gl.tensor,
    offset: gl.tensor, batch: gl.tensor, head: gl.tensor, row: gl.tensor, ME: gl.constexpr,
) -> None:  # fmt: skip
    top = gl.maximum(peak, offset * LOG2_E)
    shrink = gl.exp2(peak - top)
    total = total * shrink + gl.exp2(offset * LOG2_E - top)
    acc = _scale_rows(acc, gl.where(total == 0, 0.0, shrink * results.out_scale / total))
    tma.store_wait(0)
    parts.store_tile(results.out, (batch, head, row, 0), shared.out.index(ME), acc)
    rows = row + gl.arange(0, ROWS, peak.type.layout)
    slots = (batch * problem.heads + head).to(gl.int64) * problem.q_len + rows
    gl.store(results.lse + slots, top + gl.log2(total), mask=rows < problem.q_len)
