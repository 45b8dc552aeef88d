"""Sizes that only a GPU can do: many tiles for each multiprocessor, and offsets past 2^31."""

import gc
from functools import partial

import pytest
import torch
from judge.pytorch import assert_accurate, assert_close, inputs, needs_gpu, offsets, plain, results

from greenlane_kernels import attention

pytestmark = needs_gpu
fused = partial(attention, backend="fused")


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"window": (300, 40)}], ids=["full", "causal", "window"]
)
def test_many_tiles(dim, options):
    tensors = inputs(1900, 2100, dim=dim, batch=3, heads=14, kv_heads=7)
    assert_accurate(fused, *tensors, offsets(14), **options)


def test_deterministic_mode_repeats_bit_for_bit():
    tensors = inputs(2000, 2000, dim=128)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (results(fused, tensors, tensors[0], causal=True) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("q_len", [256, 1])
def test_past_two_to_the_31_elements(q_len):
    """On Hopper, one query goes to the portable kernels and 256 to the others."""
    if torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() < 56 * 2**30:
        pytest.skip("needs 56 GiB of free GPU memory")
    batch = 2**31 // (2 * 256 * 128) + 2
    q, k, v = (torch.randn(batch, 2, n, 128, device="cuda", dtype=torch.bfloat16) for n in (q_len, 256, 256))
    ours = [x[-2:].clone() for x in results(fused, [q, k, v], q, causal=True)]
    tail = [x[-2:] for x in (q, k, v)]
    baseline = results(plain, tail, tail[0], causal=True)
    exact = results(plain, [x.double() for x in tail], tail[0], causal=True)
    for compared in zip(("out", "dq", "dk", "dv"), ours, baseline, exact, strict=True):
        assert_close(*compared)


def test_memory_grows_linearly(record_property):
    def peak(length):
        tensors = [torch.randn(1, 4, length, 128, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        results(fused, tensors, tensors[0], causal=True)
        return torch.cuda.max_memory_allocated() - before

    growth = peak(65536) / peak(8192)
    record_property("memory_growth_for_8x_length", round(growth, 2))
    assert growth < 8.5


def test_a_cuda_graph_replays_with_new_inputs():
    q, k, v = inputs(3000, 3000, heads=8)
    fused(q, k, v, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fused(q, k, v, causal=True)
    for _ in range(2):
        q.normal_()
        graph.replay()
        assert torch.equal(out, fused(q, k, v, causal=True))
