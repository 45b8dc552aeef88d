"""Times the fused kernels beside cuDNN, FlashAttention-2 and FlexAttention, and prints Markdown tables.

    python benchmarks/attention.py [--seed N] [--shapes N] [TABLE ...]

The tables are family, default, packed, host, fp8, window, decode, skip and memory. Needs a GPU.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
import triton
from attention_shapes import Shape, draw, draw_others, packed_lengths
from attention_timing import Call, gpu_time, host_time, milliseconds, wall_time
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from greenlane_kernels import Fp8Attention, attention, choose_backend

TOKENS, WIDTH = 16384, 2048

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def inputs(dim: int, length: int) -> list[Tensor]:
    return [random(TOKENS // length, WIDTH // dim, length, dim) for _ in range(3)]


def model_inputs(shape: Shape) -> list[Tensor]:
    """Stored as (batch, length, heads, dim), as a model's projections leave them."""
    sizes = [(shape.queries or shape.length, shape.heads), *[(shape.length, shape.kv_heads)] * 2]
    return [random(shape.batch, *each, shape.dim).transpose(1, 2) for each in sizes]


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """PyTorch's own call, with none of our checks. The caller selects cuDNN, once, outside what is timed."""
    return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def passes(contenders: Mapping[str, Attend], tensors: list[Tensor]) -> list[dict[str, Call]]:
    """Each contender's forward pass, and its two passes together, once all are seen to compute the same."""
    leaves = [x.requires_grad_() for x in tensors]
    d_out = torch.randn_like(leaves[0])

    def step(attend: Attend) -> tuple[Tensor, ...]:
        out = attend(*leaves)
        return out, *torch.autograd.grad(out, leaves, d_out)

    first, *others = contenders
    expected = step(contenders[first])
    for name in others:
        for result, theirs, ours in zip(
            ("out", "dq", "dk", "dv"), step(contenders[name]), expected, strict=True
        ):
            # A few roundings: this only catches a contender that does other work. The tests judge accuracy.
            if not (theirs.float() - ours).norm() <= 4 * torch.finfo(ours.dtype).eps * ours.float().norm():
                raise SystemExit(f"{name} and {first} disagree in {result}, for q of shape {leaves[0].shape}")
    return [
        {name: partial(attend, *leaves) for name, attend in contenders.items()},
        {name: partial(step, attend) for name, attend in contenders.items()},
    ]


def flex(length: int, reach: int, offset: Tensor) -> Attend:
    """FlexAttention, causal over `reach` keys and compiled for one shape."""

    def visible(_batch: Tensor, _head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (j <= i) & (i - j < reach)

    mask = create_block_mask(visible, None, None, length, length, device="cuda")

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Any:
        out, lse = flex_attention(q, k, v, block_mask=mask, return_lse=True)
        return (out * torch.sigmoid(lse - offset[:, None])[..., None]).to(q.dtype)

    return torch.compile(attend, dynamic=False)


def heading(*columns: str) -> None:
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def label(dim: int, length: int, causal: bool) -> str:
    return f"{dim}, {length}" + (" causal" if causal else "")


def slashed(values: Iterable[float], digits: int = 0) -> str:
    return " / ".join(f"{value:.{digits}f}" for value in values)


def compare(contenders: Mapping[str, Attend], tensors: list[Tensor], operations: float) -> list[float]:
    """Ours is the first of two. Its TFLOP/s, then the other's GPU and wall time over ours, each for `passes`."""
    work = passes(contenders, tensors)
    times = [list(milliseconds(each, clock).values()) for clock in (gpu_time, wall_time) for each in work]
    rates = [operations / times[0][0] / 1e9, 3.5 * operations / times[1][0] / 1e9]
    return rates + [theirs / ours for ours, theirs in times]


def print_comparison(title: str, peer: str, results: Iterable[tuple[str, list[float]]]) -> None:
    heading(title, "fused, TFLOP/s", f"{peer} ÷ fused, GPU time", f"{peer} ÷ fused, wall time")
    ratios = []
    for name, figures in results:
        row(name, slashed(figures[:2]), slashed(figures[2:4], 2), slashed(figures[4:], 2))
        ratios.append(figures[2:])
    summaries: dict[str, Callable[[Iterable[float]], float]] = {
        "geometric mean": statistics.geometric_mean,
        "lowest": min,
    }
    for name, summary in summaries.items():
        columns = [summary(column) for column in zip(*ratios, strict=True)]
        row(name, "", slashed(columns[:2], 2), slashed(columns[2:], 2))


def family(shapes: list[Shape]) -> None:
    def measure(shape: Shape) -> tuple[str, list[float]]:
        contenders: dict[str, Attend] = {
            "fused": partial(attention, causal=shape.causal, backend="fused", preserve_layout=True),
            "cuDNN": partial(cudnn, causal=shape.causal),
        }
        return str(shape), compare(contenders, model_inputs(shape), 4 * shape.pairs * shape.heads * shape.dim)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        print_comparison("dim, batch × length, heads / key heads", "cuDNN", map(measure, shapes))


def default(shapes: list[Shape]) -> None:
    """The GPU time of the default's choice over that of the fastest back end."""
    heading(
        "dim, batch × length, heads / key heads",
        "inference / training",
        "÷ the fastest, GPU time",
        "the same for inference without `preserve_layout`",
    )
    ratios, plain_ratios = [], []
    for shape in shapes:
        tensors = model_inputs(shape)
        call, choose = (
            partial(each, causal=shape.causal, preserve_layout=True) for each in (attention, choose_backend)
        )
        choices = [choose(*tensors)]
        able = {
            name: partial(call, backend=name)
            for name in ("fused", "cudnn", "flash")
            if name not in choices[0].refusals
        }
        inference = {name: partial(attend, *tensors) for name, attend in able.items()}
        times = [milliseconds(inference | {"plain": partial(attention, *tensors, causal=shape.causal)})]
        plain_ratios.append(times[0].pop("plain") / min(times[0].values()))
        if shape.queries is None:
            times.append(milliseconds(passes(able, tensors)[1]))
            choices.append(choose(*tensors))
        names = [choice.backend for choice in choices]
        found = [each[name] / min(each.values()) for name, each in zip(names, times, strict=True)]
        ratios += found
        row(str(shape), " / ".join(names), slashed(found, 2), f"{plain_ratios[-1]:.2f}")
    columns = (ratios, plain_ratios)
    row("within 5%", "", *(f"{sum(ratio <= 1.05 for ratio in each)} of {len(each)}" for each in columns))
    row("highest", "", *(f"{max(each):.2f}" for each in columns))


def packed(seed: int) -> None:
    def measure(dim: int, heads: int, kv_heads: int, median: int, causal: bool) -> tuple[str, list[float]]:
        lengths = packed_lengths(seed + median, 2 * TOKENS, median)
        bounds = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
        longest = max(lengths)

        def flash(q: Tensor, k: Tensor, v: Tensor) -> Any:
            """The op under `torch.nn.attention.varlen`, which costs less Python and takes grouped heads."""
            op = torch.ops.aten._flash_attention_forward
            return op(q, k, v, bounds, bounds, longest, longest, 0.0, causal, False)[0]

        ours = partial(attention, causal=causal, cu_seqlens=bounds, backend="fused")
        tensors = [random(2 * TOKENS, each, dim) for each in (heads, kv_heads, kv_heads)]
        pairs = sum(length**2 for length in lengths) / (2 if causal else 1)
        name = f"{dim}, {len(lengths)} up to {longest}, {heads} / {kv_heads}" + (", causal" if causal else "")
        return name, compare({"fused": ours, "flash": flash}, tensors, 4 * pairs * heads * dim)

    cases = [
        (64, 16, 16, 128, False), (64, 32, 8, 1024, True), (96, 32, 32, 512, True),
        (128, 32, 8, 256, True), (128, 32, 8, 2048, True), (256, 16, 8, 1024, True),
    ]  # fmt: skip
    title = f"dim, sequences in {2 * TOKENS} tokens, heads / key heads"
    print_comparison(title, "FlashAttention-2", itertools.starmap(measure, cases))


def window() -> None:
    def measure(dim: int, length: int, reach: int) -> tuple[str, list[float]]:
        offset = torch.randn(WIDTH // dim, device="cuda")
        ours = partial(attention, causal=True, window=reach, softmax_offset=offset, backend="fused")
        pairs = TOKENS // length * (length * reach - reach * (reach - 1) / 2)
        contenders = {"fused": ours, "flex": flex(length, reach, offset)}
        return f"{dim}, {length}, {reach}", compare(contenders, inputs(dim, length), 4 * pairs * WIDTH)

    cases = [(128, 16384, 1024), (64, 4096, 128)]
    print_comparison("dim, length, window, with offset", "FlexAttention", itertools.starmap(measure, cases))


def fp8() -> None:
    heading("dim, length (forward TFLOP/s)", "bf16", "`Fp8Attention`", "bf16 ÷ FP8, GPU time")
    cases = [(128, 4096, False), (128, 4096, True), (128, 16384, True), (64, 4096, True), (128, 1024, True)]
    for dim, length, causal in cases:
        q, k, v = inputs(dim, length)
        bf16 = partial(attention, q, k, v, causal=causal, backend="fused")
        times = milliseconds({"bf16": bf16, "fp8": partial(Fp8Attention(causal=causal).cuda(), q, k, v)})
        work = 4 * TOKENS * WIDTH * length / (2 if causal else 1) / 1e9
        rates = (f"{work / each:.0f}" for each in times.values())
        row(label(dim, length, causal), *rates, f"{times['bf16'] / times['fp8']:.2f}")


def decode() -> None:
    heading("batch, heads / key heads, cache (GB/s)", "fused", "FlashAttention-2", "copy", "fused ÷ copy")
    source, target = random(2**29), random(2**29)
    for batch, heads, kv_heads, length in [
        (1, 32, 8, 131072),
        (16, 32, 8, 16384),
        (8, 16, 16, 8192),
        (1, 32, 8, 32768),
    ]:
        q, k, v = random(batch, heads, 1, 128), *(random(batch, kv_heads, length, 128) for _ in range(2))
        work = {name: partial(attention, q, k, v, backend=name) for name in ("fused", "flash")}
        times = milliseconds({**work, "copy": partial(target.copy_, source)})
        rates = [2 * (source if name == "copy" else k).nbytes / time / 1e6 for name, time in times.items()]
        row(
            f"{batch}, {heads} / {kv_heads}, {length}",
            *(f"{x:.0f}" for x in rates),
            f"{rates[0] / rates[2]:.2f}",
        )


def skip() -> None:
    heading("queries, keys (ms)", "every block", "threshold 1e-4", "speed-up")
    for batch, q_len, k_len in [(1, 16384, 16384), (16, 1, 16384)]:
        q, k, v = (random(batch, 16, length, 128) for length in (q_len, k_len, k_len))
        # A tenth of the keys, the first, draw nearly all the weight.
        q[..., 0], k[:, :, : k_len // 10, 0] = 12, 20
        call = partial(attention, q, k, v, causal=True, backend="fused")
        whole, skipped = milliseconds(
            {"whole": call, "skip": partial(call, skip_softmax_threshold=1e-4)}
        ).values()
        row(f"{q_len}, {k_len}", f"{whole:.2f}", f"{skipped:.2f}", f"{whole / skipped:.2f}")


def memory() -> None:
    heading("length (MiB beyond the inputs, forward and backward)", "fused", "cuDNN", "fused ÷ cuDNN")
    for length in (4096, 16384, 65536):
        leaves = [random(1, 16, length, 128).requires_grad_() for _ in range(3)]
        peaks = []
        for backend in ("fused", "cudnn"):
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            torch.autograd.grad(attention(*leaves, causal=True, backend=backend), leaves, leaves[0])
            peaks.append((torch.cuda.max_memory_allocated() - before) / 2**20)
        row(str(length), *(f"{peak:.0f}" for peak in peaks), f"{peaks[0] / peaks[1]:.2f}")


def host() -> None:
    heading("call", "µs of Python, forward / backward")
    leaves = [random(1, 2, 256, 128).requires_grad_() for _ in range(3)]
    forward: dict[str, Call] = {
        f"`attention`, {name or 'by default'}": partial(attention, *leaves, backend=name)
        for name in (None, "fused", "cudnn")
    }
    forward["PyTorch's own call of cuDNN"] = partial(cudnn, *leaves)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        backward = {
            name: partial(torch.autograd.grad, call(), leaves, leaves[0], retain_graph=True)
            for name, call in forward.items()
        }
        times = [milliseconds(work, host_time) for work in (forward, backward)]
    for name in forward:
        row(name, slashed(each[name] * 1e3 for each in times))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help="which tables to print; all by default")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes and the packed lengths")
    parser.add_argument("--shapes", type=int, default=24, help="how many shapes to draw (24)")
    options = parser.parse_args()
    if options.shapes < 1:
        parser.error(f"--shapes is {options.shapes}; it must be 1 or more")
    shapes = draw(options.seed, options.shapes)
    tables: dict[str, Callable[[], None]] = {
        "family": partial(family, shapes),
        "default": partial(default, draw_others(options.seed, options.shapes)),
        "packed": partial(packed, options.seed),
        **{table.__name__: table for table in (host, fp8, window, decode, skip, memory)},
    }
    chosen = options.tables or list(tables)
    if unknown := set(chosen) - set(tables):
        parser.error(f"no table is named {', '.join(unknown)}; choose from {', '.join(tables)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    version = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}, cuDNN {version}"
    )
    print(f"bf16, seed {options.seed}. Where a ratio is a pair, it is for the forward pass / both passes.")
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
