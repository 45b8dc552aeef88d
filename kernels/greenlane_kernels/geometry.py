"""Which shapes make an attention call, and which keys each query sees. Needs no framework."""

from collections.abc import Sequence
from typing import NamedTuple

Window = int | Sequence[int | None] | None

# Kernels add positions and diagonals in 32 bits; offsets into memory are 64-bit.
MAX_LENGTH = 2**29


class Band(NamedTuple):
    """Query `i` sees key `j` when `low <= j - i <= high`. Every mask here is one such band."""

    low: int
    high: int

    def shifted(self, by: int, q_len: int, k_len: int) -> "Band":
        """The band of a `q_len` by `k_len` tile whose first key lies `by` after its first query."""
        return Band(min(max(self.low - by, -q_len), k_len), min(max(self.high - by, -q_len), k_len))

    def keys_in_reach(self, q_len: int, k_len: int) -> int:
        """How many keys some query sees."""
        return min(k_len, self.high + q_len) - max(0, self.low)

    def is_empty(self, q_len: int, k_len: int) -> bool:
        return self.high <= -q_len or self.low >= k_len


def window_reach(window: Window) -> tuple[int, int]:
    """How many keys a query sees before and after its own position."""
    if window is None:
        return MAX_LENGTH, MAX_LENGTH
    if _is_count(window) and isinstance(window, int) and window > 0:
        return min(window - 1, MAX_LENGTH), min(window - 1, MAX_LENGTH)
    if isinstance(window, tuple | list) and len(window) == 2:
        left, right = (MAX_LENGTH if side is None or side == -1 else side for side in window)
        if _is_count(left) and _is_count(right):
            return min(left, MAX_LENGTH), min(right, MAX_LENGTH)
    raise ValueError(
        f"window is {window!r}; give a positive number of keys, or (left, right) "
        "with each side 0 or more, or None or -1 for no limit on that side"
    )


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def band_of(q_len: int, k_len: int, causal: bool, window: Window) -> Band:
    """Masks are aligned bottom-right: the last query sits at the last key."""
    return packed_band(causal, window).shifted(q_len - k_len, q_len, k_len)


def packed_band(causal: bool, window: Window) -> Band:
    """The band of equally many queries and keys. Kernels shift it for each packed sequence."""
    left, right = window_reach(window)
    return Band(-left, 0 if causal else right)


def sizes_of(shape: Sequence[int]) -> Sequence[int]:
    """Batch, heads, length and dim. Packed sequences, (tokens, heads, dim), are a batch of one."""
    return shape if len(shape) == 4 else (1, shape[1], shape[0], shape[2])


def result_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides without gaps, with batch, heads and length in the order that `strides` has them."""
    if len(shape) == 3:
        return shape[1] * shape[2], shape[2], 1
    # `torch.compile` cannot trace `sorted` over symbolic strides. A broadcast axis keeps its place.
    order = [2, 1, 0]
    for inner, outer in ((0, 1), (0, 2), (1, 2)):
        if strides[order[inner]] > strides[order[outer]] > 0:
            order[inner], order[outer] = order[outer], order[inner]
    result, step = [1] * 4, shape[3]
    for axis in order:
        result[axis], step = step, step * shape[axis]
    return tuple(result)


def check_shapes(
    q: Sequence[int],
    k: Sequence[int],
    v: Sequence[int],
    offset: Sequence[int] | None,
    *,
    packed: bool = False,
) -> None:
    layout = "(tokens, heads, dim)" if packed else "(batch, heads, length, dim)"
    for name, shape in (("q", q), ("k", k), ("v", v)):
        if len(shape) != (3 if packed else 4):
            raise ValueError(
                f"{name} has shape {tuple(shape)}; {'with cu_seqlens ' * packed}it must be {layout}"
            )
        if (length := shape[0 if packed else 2]) > MAX_LENGTH:
            raise ValueError(f"{name} has length {length}; the limit is {MAX_LENGTH}")
    if k[0] != v[0] or k[1] != v[1] or k[-2] != v[-2]:
        sizes = "tokens and heads" if packed else "batch, heads and length"
        raise ValueError(f"k {tuple(k)} and v {tuple(v)} must agree in {sizes}")
    if (not packed and q[0] != k[0]) or q[-1] != k[-1] or q[-1] == 0:
        sizes = "a dim of 1 or more" if packed else "batch and in a dim of 1 or more"
        raise ValueError(f"q {tuple(q)} and k {tuple(k)} must agree in {sizes}")
    if k[1] == 0 or q[1] % k[1]:
        raise ValueError(
            f"q has {q[1]} heads, which is no multiple of the {k[1]} of k and v; is the layout {layout}?"
        )
    if offset is not None and tuple(offset) != (q[1],):
        raise ValueError(
            f"softmax_offset has shape {tuple(offset)}; it must be ({q[1]},), one per query head"
        )
