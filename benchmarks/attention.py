"""Times the fused kernels beside cuDNN, FlashAttention-2 and FlexAttention, and prints Markdown tables.

    python benchmarks/attention.py [dense] [window] [fp8] [decode] [skip] [memory] [host]

Contenders take turns, so that all meet the same clocks and temperature. Needs a GPU.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from greenlane_kernels import Fp8Attention, attention, hopper
from greenlane_kernels.geometry import band_of
from greenlane_kernels.hopper.quantize import quantize

TOKENS, WIDTH = 16384, 2048
DENSE = [(128, 4096, False), (128, 4096, True), (128, 16384, True), (64, 4096, True)]
ROUNDS, CALLS = 5, 30
HEAD_START_CYCLES = 60_000_000

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def inputs(dim: int, length: int) -> list[Tensor]:
    return [random(TOKENS // length, WIDTH // dim, length, dim) for _ in range(3)]


def device_time(call: Callable[[], Any]) -> float:
    """The median milliseconds on the GPU, with the L2 cache emptied before each call."""
    flush = torch.empty(2**28, dtype=torch.int8, device="cuda")
    event = partial(torch.cuda.Event, enable_timing=True)
    spans = [(event(), event()) for _ in range(CALLS)]
    call()
    # The GPU is held back while Python queues the calls, so that it never waits inside one. See `host`.
    torch.cuda._sleep(HEAD_START_CYCLES)  # type: ignore[no-untyped-call]
    for start, end in spans:
        flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in spans)


def milliseconds(work: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    rounds = [{name: device_time(call) for name, call in work.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in work}


def both_ways(
    contenders: Mapping[str, Attend], tensors: list[Tensor], pairs: float
) -> dict[str, tuple[float, float]]:
    """TFLOP/s forward and backward, where a head has `pairs` visible pairs of query and key."""
    leaves = [x.requires_grad_() for x in tensors]
    outs = {name: attend(*leaves) for name, attend in contenders.items()}
    for name, out in outs.items():
        torch.testing.assert_close(
            out, outs["fused"], atol=0.03, rtol=0.03, msg=f"{name} computes something else"
        )
    d_out = torch.randn_like(leaves[0])
    forward = milliseconds({name: partial(attend, *leaves) for name, attend in contenders.items()})
    backward = milliseconds(
        {
            name: partial(torch.autograd.grad, out, leaves, d_out, retain_graph=True)
            for name, out in outs.items()
        }
    )
    work = 4 * d_out.numel() / d_out.shape[2] * pairs / 1e9
    return {name: (work / forward[name], 2.5 * work / backward[name]) for name in contenders}


def flex(length: int, reach: int | None, offset: Tensor | None = None) -> Attend:
    """FlexAttention, compiled for one shape. With a `reach` it is causal over that many keys."""
    mask = None
    if reach is not None:

        def visible(_batch: Tensor, _head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return (j <= i) if reach >= length else (j <= i) & (i - j < reach)

        mask = create_block_mask(visible, None, None, length, length, device="cuda")

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Any:
        if offset is None:
            return flex_attention(q, k, v, block_mask=mask)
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


def dense() -> None:
    heading("dim, length (TFLOP/s)", "fused", "cuDNN", "FlexAttention", "FlashAttention-2", "fused ÷ cuDNN")
    ratios = []
    for dim, length, causal in DENSE:
        named = {
            name: partial(attention, causal=causal, backend=name) for name in ("fused", "cudnn", "flash")
        }
        contenders: dict[str, Attend] = {**named, "flex": flex(length, length if causal else None)}
        rates = both_ways(contenders, inputs(dim, length), length**2 / (2 if causal else 1))
        ratios.append([ours / theirs for ours, theirs in zip(rates["fused"], rates["cudnn"], strict=True)])
        cells = (slashed(rates[name]) for name in ("fused", "cudnn", "flex", "flash"))
        row(label(dim, length, causal), *cells, slashed(ratios[-1], 2))
    row(
        "geometric mean",
        "",
        "",
        "",
        "",
        slashed(map(statistics.geometric_mean, zip(*ratios, strict=True)), 2),
    )


def window() -> None:
    heading("dim, length, window, with offset (TFLOP/s)", "fused", "FlexAttention", "fused ÷ FlexAttention")
    for dim, length, reach in [(128, 16384, 1024), (64, 4096, 128)]:
        offset = torch.randn(WIDTH // dim, device="cuda")
        ours = partial(attention, causal=True, window=reach, softmax_offset=offset, backend="fused")
        pairs = length * reach - reach * (reach - 1) / 2
        rates = both_ways({"fused": ours, "flex": flex(length, reach, offset)}, inputs(dim, length), pairs)
        ratio = (a / b for a, b in zip(rates["fused"], rates["flex"], strict=True))
        row(f"{dim}, {length}, {reach}", slashed(rates["fused"]), slashed(rates["flex"]), slashed(ratio, 2))


def fp8() -> None:
    heading("dim, length (forward TFLOP/s)", "bf16", "FP8 kernel", "`Fp8Attention`", "each ÷ bf16")
    for dim, length, causal in DENSE:
        q, k, v = inputs(dim, length)
        module = Fp8Attention(causal=causal).cuda()
        module(q, k, v)
        descales, band = module.descales(), band_of(length, length, causal, None)
        narrow = quantize(q, k, v, descales)[:3]
        times = milliseconds(
            {
                "bf16": partial(attention, q, k, v, causal=causal, backend="fused"),
                "kernel": partial(hopper.forward, *narrow, None, band, dim**-0.5, None, descales, q.dtype),
                "module": partial(module, q, k, v),
            }
        )
        work = 4 * TOKENS * WIDTH * length / (2 if causal else 1) / 1e9
        ratios = slashed((times["bf16"] / times[name] for name in ("kernel", "module")), 2)
        row(label(dim, length, causal), *(f"{work / each:.0f}" for each in times.values()), ratios)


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
    heading("back end", "µs of Python a call, forward / backward")
    leaves = [random(1, 2, 256, 128).requires_grad_() for _ in range(3)]
    for backend in ("fused", "cudnn"):
        forward = partial(attention, *leaves, backend=backend)
        backward = partial(torch.autograd.grad, forward(), leaves, leaves[0], retain_graph=True)
        seconds = (
            statistics.median(timeit.repeat(call, number=1, repeat=200)) for call in (forward, backward)
        )
        row(backend, slashed(each * 1e6 for each in seconds))


def main() -> None:
    tables = {table.__name__: table for table in (dense, window, fp8, decode, skip, memory, host)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help="which tables to print; all by default")
    chosen = parser.parse_args().tables or list(tables)
    if unknown := set(chosen) - set(tables):
        parser.error(f"no table is named {', '.join(unknown)}; choose from {', '.join(tables)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    # Timing a backward pass many times needs its graph kept whole.
    torch._functorch.config.donated_buffer = False
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}, cuDNN {cudnn}"
    )
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
