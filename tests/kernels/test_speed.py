"""Records TFLOP/s for the report. It judges the timed results, not the times, which depend on the machine."""

import pytest
import torch
from judge.pytorch import assert_close, needs_gpu, plain
from triton.testing import do_bench

from greenlane_kernels import attention


@needs_gpu
@pytest.mark.parametrize("backend", ["fused", "cudnn"])
@pytest.mark.parametrize(("dim", "causal"), [(128, False), (128, True), (64, True)])
def test_speed(dim, causal, backend, record_property):
    shape = (4, 2048 // dim, 4096, dim)
    q, k, v = (torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
    out = attention(q, k, v, causal=causal, backend=backend)
    d_out = torch.randn_like(out)
    forward = do_bench(lambda: attention(q, k, v, causal=causal, backend=backend), return_mode="median")
    backward = do_bench(
        lambda: torch.autograd.grad(out, (q, k, v), d_out, retain_graph=True), return_mode="median"
    )
    operations = 4 * q.numel() * 4096 / (2 if causal else 1)
    record_property("forward_tflops", round(operations / forward / 1e9))
    record_property("backward_tflops", round(2.5 * operations / backward / 1e9))

    last = [x.detach()[-1:, -1:] for x in (q, k, v)]
    assert_close(
        "out", out[-1:, -1:], plain(*last, causal=causal), plain(*(x.double() for x in last), causal=causal)
    )
