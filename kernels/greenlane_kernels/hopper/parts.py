"""Layouts, barriers and tile order, shared by the Hopper kernels."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton._C.libtriton import ir
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

# The rows of one warpgroup's matrix product.
ROWS = gl.constexpr(64)
LOG2_E = gl.constexpr(1.4426950408889634)
SECTION_BYTES = 32 * 2**20
_WIDEN_BF16 = gl.constexpr("{ .reg .b32 t; mov.b32 t, $2; shl.b32 $0, t, 16; and.b32 $1, t, 0xffff0000; }")
_WIDEN_FP16 = gl.constexpr("{ .reg .b16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }")


class Pipe(NamedTuple):
    """A ring of buffers. The writer signals `full`, the readers `empty`. Use `n` goes to slot `n % stages`."""

    full: Any
    empty: Any


def section(planes: int, bytes_each: int) -> int:
    """How many heads to work on at once, so that what their tiles share stays in the L2 cache."""
    return min(planes, max(1, SECTION_BYTES // bytes_each))


def descriptor(x: Tensor, rows: int, columns: int) -> TensorDescriptor:
    """Lets the copy engine move `rows` by `columns` tiles of one head; what lies outside reads as zero."""
    if not _is_aligned(x):
        x = x.clone(memory_format=torch.contiguous_format)
    # The stride of a dimension of one element is arbitrary in PyTorch, but must be aligned here.
    strides = [stride if size > 1 else 16 for size, stride in zip(x.shape[:3], x.stride(), strict=False)]
    layout = _host_layout(columns * x.element_size(), x.element_size())
    return TensorDescriptor(x, list(x.shape), [*strides, 1], [1, 1, rows, columns], layout)


def _is_aligned(x: Tensor) -> bool:
    steps = [
        stride * x.element_size() for size, stride in zip(x.shape[:3], x.stride(), strict=False) if size > 1
    ]
    return x.data_ptr() % 16 == 0 and all(step > 0 and step % 16 == 0 for step in steps)


@functools.cache
def _host_layout(row_bytes: int, element_size: int) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(min(128, row_bytes), 8 * element_size, 4)


@gluon.constexpr_function
def tile_layout(columns: int, dtype: gl.dtype) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(
        min(128, columns * dtype.primitive_bitwidth // 8), dtype.primitive_bitwidth, 2
    )


@gluon.constexpr_function
def product_layout(columns: int, dtype: gl.dtype) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 256 // dtype.primitive_bitwidth])


@gluon.constexpr_function
def operand_layout(columns: int, dtype: gl.dtype) -> gl.DotOperandLayout:
    """The left operand, in registers, of a product with this many columns."""
    return gl.DotOperandLayout(0, product_layout(columns, dtype), 32 // dtype.primitive_bitwidth)


@gluon.jit
def allocate_tiles(source: gl.tensor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    rows: gl.constexpr = source.block_shape[2]
    columns: gl.constexpr = source.block_shape[3]
    return gl.allocate_shared_memory(source.dtype, [COUNT, rows, columns], tile_layout(columns, source.dtype))


@gluon.jit
def load_tile(
    source: gl.tensor, at: gl.tuple, barrier: gl.shared_memory_descriptor, tile: gl.shared_memory_descriptor
) -> None:
    tma.async_copy_global_to_shared(source, at, barrier, tile)


@gluon.jit
def store_tile(target: gl.tensor, at: gl.tuple, tile: gl.shared_memory_descriptor, values: gl.tensor) -> None:
    tile.store(values.to(target.dtype))
    fence_async_shared()
    gl.thread_barrier()
    tma.async_copy_shared_to_global(target, at, tile)


@builtin
def add_to_global(target: Any, at: Any, tile: Any, _semantic: Any = None) -> None:
    """The copy engine's atomic add, which Gluon 3.6 compiles but does not expose."""
    at = _semantic._convert_to_ir_values(at, require_i64=False)
    _semantic.builder.create_async_tma_reduce(ir.DESCRIPTOR_REDUCE_KIND.ADD, target.handle, at, tile.handle)


@gluon.jit
def new_pipe(STAGES: gl.constexpr, WRITERS: gl.constexpr, READERS: gl.constexpr) -> Pipe:
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(STAGES):
        mbarrier.init(full.index(slot), WRITERS)
        mbarrier.init(empty.index(slot), READERS)
    return Pipe(full, empty)


@gluon.jit
def slot_of(pipe: Pipe, use: gl.tensor) -> gl.tensor:
    return (use.to(gl.uint32) % pipe.full.shape[0]).to(gl.int32)


@gluon.jit
def _phase_of(pipe: Pipe, use: gl.tensor) -> gl.tensor:
    return (use.to(gl.uint32) // pipe.full.shape[0] & 1).to(gl.int32)


@gluon.jit
def wait_full(pipe: Pipe, use: gl.tensor) -> gl.tensor:
    slot = slot_of(pipe, use)
    mbarrier.wait(pipe.full.index(slot), _phase_of(pipe, use))
    return slot


@gluon.jit
def wait_empty(pipe: Pipe, use: gl.tensor) -> gl.tensor:
    slot = slot_of(pipe, use)
    mbarrier.wait(pipe.empty.index(slot), _phase_of(pipe, use) ^ 1)
    return slot


@gluon.jit
def release(pipe: Pipe, use: gl.tensor) -> None:
    mbarrier.arrive(pipe.empty.index(slot_of(pipe, use)))


@gluon.jit
def place(
    tile: gl.tensor, planes: gl.tensor, blocks: gl.tensor, section: gl.tensor
) -> tuple[gl.tensor, gl.tensor]:
    """A tile's head and its rank among that head's blocks: section by section, and by rank within each."""
    first_plane = tile // (section * blocks) * section
    width = gl.minimum(section, planes - first_plane)
    within = tile - first_plane * blocks
    return first_plane + within % width, within // width


@gluon.jit
def blocks_in_reach(
    first: gl.tensor, last: gl.tensor, low: gl.tensor, high: gl.tensor, length: gl.tensor, BLOCK: gl.constexpr
) -> tuple[gl.tensor, gl.tensor]:
    """The blocks that hold positions `first + low` to `last + high`. Never none: masks hide a spare one."""
    begin = gl.minimum(gl.maximum(first + low, 0), length - 1) // BLOCK
    end = (gl.minimum(last + high + 1, length) + BLOCK - 1) // BLOCK
    return begin, gl.maximum(begin + 1, end)


@gluon.jit
def keep_band(x: gl.tensor, lowest: gl.tensor, highest: gl.tensor, otherwise: gl.constexpr) -> gl.tensor:
    """Keeps columns `lowest` to `highest` of each row of a product."""
    columns = gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout))[None, :]
    # Bits 1 and 2 of a column come from the lane. Moving them to the limits leaves constants to compare.
    fixed, lane = columns & ~6, columns & 6
    return gl.where((fixed >= lowest[:, None] - lane) & (fixed <= highest[:, None] - lane), x, otherwise)


@gluon.jit
def widened(x: gl.tensor) -> gl.tensor:
    """To float32, straight from the packed pairs, so that no second copy of them stays in registers."""
    code: gl.constexpr = _WIDEN_BF16 if x.dtype.is_bf16() else _WIDEN_FP16
    return gl.inline_asm_elementwise(code, "=r,=r,r", [x], gl.float32, False, 2)


@gluon.jit
def packed(x: gl.tensor) -> gl.tensor:
    """As whole registers, for carrying round a loop: narrow values would be split and joined each time."""
    if x.dtype.is_fp8():
        words = gl.inline_asm_elementwise("mov.b32 $0, $4;", "=r,=r,=r,=r,r", [x], gl.int32, True, 4)
    else:
        words = gl.inline_asm_elementwise("mov.b32 $0, $2;", "=r,=r,r", [x], gl.int32, True, 2)
    return words


@gluon.jit
def unpacked(words: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    if dtype.is_fp8():
        x = gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r,r,r", [words], dtype.value, True, 4)
    else:
        x = gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", [words], dtype.value, True, 2)
    return x
