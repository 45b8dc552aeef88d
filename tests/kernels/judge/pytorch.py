"""Judges a result against float64, relative to plain PyTorch at the same precision."""

import math

import pytest
import torch

# The tensors are small, and idle threads would spin on cores that other tests need.
torch.set_num_threads(1)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


def inputs(q_len, k_len, *, dim=64, batch=1, heads=2, kv_heads=None, dtype=torch.bfloat16, device=DEVICE):
    generator = torch.Generator().manual_seed(q_len * 1000 + k_len)
    q_shape, k_shape = (batch, heads, q_len, dim), (batch, kv_heads or heads, k_len, dim)
    return [
        torch.randn(shape, generator=generator).to(device, dtype) for shape in (q_shape, k_shape, k_shape)
    ]


def offsets(heads=2, device=DEVICE):
    return torch.linspace(-1, 4, heads, device=device)


def plain(q, k, v, softmax_offset=None, *, causal=False, window=None, scale=None):
    """Attention as a textbook has it, in the precision of its inputs."""
    q_len, k_len = q.shape[2], k.shape[2]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
    logits = (q * (q.shape[3] ** -0.5 if scale is None else scale)) @ k.mT
    ahead = (
        torch.arange(k_len, device=q.device) - torch.arange(k_len - q_len, k_len, device=q.device)[:, None]
    )
    hidden = (ahead > 0) & causal
    if isinstance(window, int):
        hidden |= ahead.abs() >= window
    elif window:
        hidden |= (ahead < -window[0]) | (ahead > window[1])
    if softmax_offset is None:
        blind = hidden.all(dim=1, keepdim=True)
        return (logits.masked_fill(hidden & ~blind, -math.inf).softmax(dim=3) * ~blind) @ v
    sink = softmax_offset.to(q.dtype)[:, None, None].expand(*q.shape[:3], 1)
    return torch.cat([logits.masked_fill(hidden, -math.inf), sink], dim=3).softmax(dim=3)[..., :-1] @ v


def results(function, tensors, d_out, **options):
    """The output, then the gradient of q, k, v and (if given) the offset."""
    leaves = [x.detach().requires_grad_(d_out is not None) for x in tensors]
    out = function(*leaves[:3], softmax_offset=leaves[3] if len(leaves) > 3 else None, **options)
    return [out] if d_out is None else [out.detach(), *torch.autograd.grad(out, leaves, d_out.to(out.dtype))]


def assert_close(name, ours, baseline, exact):
    """At most twice the baseline's error. One rounding is allowed where the baseline is exact by luck."""
    assert ours.shape == exact.shape, name
    error, baseline_error = ((x.double() - exact).abs().max().item() for x in (ours, baseline))
    rounding = max(torch.finfo(baseline.dtype).eps / 2, 2e-6) * max(exact.abs().max().item(), 0.01)
    assert error <= 2 * baseline_error + rounding, (
        f"{name}: off by {error:.3g}, plain by {baseline_error:.3g}"
    )


def assert_accurate(function, q, k, v, softmax_offset=None, *, gradients=True, **options):
    tensors = [q, k, v] if softmax_offset is None else [q, k, v, softmax_offset]
    d_out = None
    if gradients:
        d_out = torch.randn((*q.shape[:3], v.shape[3]), generator=torch.Generator().manual_seed(1)).to(q)
    assert_results_close(results(function, tensors, d_out, **options), tensors, d_out, **options)


def assert_results_close(ours, tensors, d_out, **options):
    q = tensors[0]
    baseline = results(plain, tensors, d_out, **options)
    exact = results(plain, [x.double() for x in tensors], d_out, **options)
    assert ours[0].dtype == q.dtype
    for name, *compared in zip(("out", "dq", "dk", "dv"), ours, baseline, exact, strict=False):
        assert_close(name, *compared)
    if len(ours) == 5:
        # A few sums over all rows: the baseline's error in so few numbers is too noisy to compare with,
        # so the limit is the rounding of the terms, added as a random walk.
        terms = (exact[0] * d_out).square().sum(dim=(0, 2, 3)).sqrt()
        limit = 2 * (baseline[4] - exact[4]).abs() + max(torch.finfo(q.dtype).eps, 2e-6) * terms
        assert ((ours[4] - exact[4]).abs() <= limit).all(), f"d_offset: {ours[4]} against {exact[4]}"
