"""The forward pass on Hopper, in 16 bits or FP8.

One program stays on each multiprocessor. Its loader warp draws tiles of queries from a counter, longest
first, and streams their keys and values into shared memory. Warpgroups of 64 rows each (`forward_rows`)
consume them, and one does its softmax while the tensor cores work for another.
"""

import math

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from greenlane_kernels.geometry import Band
from greenlane_kernels.hopper import forward_rows, parts
from greenlane_kernels.hopper.forward_rows import KEYS, Problem, Results, Shared
from greenlane_kernels.hopper.parts import LOG2_E, ROWS, Pipe
from greenlane_kernels.launch import launch, multiprocessors


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_offset: Tensor | None,
    band: Band,
    scale: float,
    skip_softmax_threshold: float | None = None,
    descales: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """With `descales`, the inputs are FP8 as `quantize` lays them out."""
    batch, heads, q_len, dim = q.shape
    k_len, group = k.shape[2], heads // k.shape[1]
    # With small heads or FP8 the softmax outlasts the products, and a third warpgroup hides more of it.
    # Its taller tile wastes work along the band's edges, so the band must be wide.
    wide = min(q_len, k_len, band.high - band.low) >= 1024
    warpgroups = 3 if dim * k.element_size() <= 128 and wide and not skip_softmax_threshold else 2
    out = q.new_empty(q.shape, dtype=out_dtype)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    tiles = batch * heads * triton.cdiv(q_len, warpgroups * ROWS.value)
    section = group * parts.section(batch * k.shape[1], 2 * k_len * dim * k.element_size())
    v_tile = (KEYS.value, dim) if descales is None else (dim, KEYS.value)
    launch(
        _forward, q.device, min(tiles, multiprocessors(q.device)),
        parts.descriptor(q, ROWS.value, dim), parts.descriptor(k, KEYS.value, dim),
        parts.descriptor(v, *v_tile), parts.descriptor(out, ROWS.value, dim),
        lse, q.new_zeros(1, dtype=torch.int32), descales,
        lse if softmax_offset is None else softmax_offset, int(softmax_offset is not None),
        math.log2(skip_softmax_threshold) if skip_softmax_threshold else None,
        float(scale), *band, batch * heads, heads, group, q_len, k_len, section,
        WARPGROUPS=warpgroups, STAGES=2 if dim * k.element_size() > 128 else 3,
        num_warps=4, maxnreg=168 if warpgroups == 2 else 128,
    )  # fmt: skip
    return out, lse


@gluon.jit(
    do_not_specialize=["has_offset", "low", "high", "planes", "heads", "group", "q_len", "k_len", "section"],
    do_not_specialize_on_alignment=["softmax_offset"],
)
def _forward(
    q: gl.tensor, k: gl.tensor, v: gl.tensor, out: gl.tensor, lse: gl.tensor, counter: gl.tensor,
    descales: gl.tensor, softmax_offset: gl.tensor, has_offset: gl.tensor, log2_threshold: gl.tensor,
    scale: gl.tensor, low: gl.tensor, high: gl.tensor, planes: gl.tensor, heads: gl.tensor, group: gl.tensor,
    q_len: gl.tensor, k_len: gl.tensor, section: gl.tensor, WARPGROUPS: gl.constexpr, STAGES: gl.constexpr,
) -> None:  # fmt: skip
    out_scale = gl.to_tensor(1.0)
    if descales is not None:
        scale *= gl.load(descales) * gl.load(descales + 1)
        out_scale = gl.load(descales + 2)
    problem = Problem(scale * LOG2_E, low, high, planes, heads, group, q_len, k_len)
    results = Results(out, lse, out_scale, softmax_offset, has_offset)
    shared = Shared(
        parts.allocate_tiles(q, 2 * WARPGROUPS),
        parts.allocate_tiles(k, STAGES),
        parts.allocate_tiles(v, STAGES),
        parts.allocate_tiles(out, WARPGROUPS),
        gl.allocate_shared_memory(gl.int32, [2 * 3, 1], gl.SwizzledSharedLayout(1, 1, 1, [0])),
        parts.new_pipe(2, 1, WARPGROUPS),
        parts.new_pipe(STAGES, 1, WARPGROUPS),
        parts.new_pipe(STAGES, 1, WARPGROUPS),
    )
    # The lists give the warps and registers of each partition after the first.
    if log2_threshold is not None:
        gl.warp_specialize(
            [
                (forward_rows.attend_in_order, (problem, shared, results, log2_threshold, 0)),
                (forward_rows.attend_in_order, (problem, shared, results, log2_threshold, 1)),
                (_load, (problem, shared, q, k, v, counter, section)),
            ],
            [4, 1],
            [232, 40],
        )
    elif WARPGROUPS == 2:
        gl.warp_specialize(
            [
                (forward_rows.attend_overlapped, (problem, shared, results, 0)),
                (forward_rows.attend_overlapped, (problem, shared, results, 1)),
                (_load, (problem, shared, q, k, v, counter, section)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (forward_rows.attend_in_order, (problem, shared, results, None, 0)),
                (forward_rows.attend_in_order, (problem, shared, results, None, 1)),
                (forward_rows.attend_in_order, (problem, shared, results, None, 2)),
                (_load, (problem, shared, q, k, v, counter, section)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


@gluon.jit
def _load(
    problem: Problem, shared: Shared, q: gl.tensor, k: gl.tensor, v: gl.tensor,
    counter: gl.tensor, section: gl.tensor,
) -> None:  # fmt: skip
    """Keys run one block ahead of values. After the last tile comes a spare one, with a batch of -1."""
    WARPGROUPS: gl.constexpr = shared.out.shape[0]
    blocks = gl.cdiv(problem.q_len, WARPGROUPS * ROWS)
    tile = gl.program_id(0)
    turn = gl.to_tensor(0)
    step = gl.to_tensor(0)
    v_batch, v_head, v_start = step, step, step
    more = gl.to_tensor(True)
    while more:
        more = tile < problem.planes * blocks
        plane, rank = parts.place(gl.where(more, tile, 0), problem.planes, blocks, section)
        tile = gl.num_programs(0) + gl.atomic_add(counter, 1, sem="relaxed")
        batch, head = plane // problem.heads, plane % problem.heads
        kv_head = head // problem.group
        first = (blocks - 1 - rank) * WARPGROUPS * ROWS

        slot = parts.wait_empty(shared.q_pipe, turn)
        _write_note(shared.notes.index(3 * slot), gl.where(more, batch, -1))
        _write_note(shared.notes.index(3 * slot + 1), head)
        _write_note(shared.notes.index(3 * slot + 2), first)
        ready = shared.q_pipe.full.index(slot)
        mbarrier.expect(ready, WARPGROUPS * q.block_type.nbytes)
        for part in gl.static_range(WARPGROUPS):
            rows = shared.q.index(slot * WARPGROUPS + part)
            parts.load_tile(q, (batch, head, first + part * ROWS, 0), ready, rows)
        turn += 1

        begin, end = forward_rows.key_blocks(problem, shared, first)
        for block in range(begin, gl.where(more, end, begin + 1)):
            _send(k, (batch, kv_head, block * KEYS, 0), shared.k, shared.k_pipe, step)
            if step > 0:
                if v.dtype.is_fp8():
                    _send(v, (v_batch, v_head, 0, v_start), shared.v, shared.v_pipe, step - 1)
                else:
                    _send(v, (v_batch, v_head, v_start, 0), shared.v, shared.v_pipe, step - 1)
            v_batch, v_head, v_start = batch, kv_head, block * KEYS
            step += 1


@gluon.jit
def _send(
    source: gl.tensor, at: gl.tuple, tiles: gl.shared_memory_descriptor, pipe: Pipe, use: gl.tensor
) -> None:
    slot = parts.wait_empty(pipe, use)
    mbarrier.expect(pipe.full.index(slot), source.block_type.nbytes)
    parts.load_tile(source, at, pipe.full.index(slot), tiles.index(slot))


@gluon.jit
def _write_note(note: gl.shared_memory_descriptor, value: gl.tensor) -> None:
    note.store(gl.full([1], value, gl.int32, gl.BlockedLayout([1], [32], [1], [0])))
