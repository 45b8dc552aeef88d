"""The fused kernels against float64: on the GPU if there is one, else in Triton's interpreter."""

import math
from functools import partial

import pytest
import torch
from judge.pytorch import DEVICE, assert_accurate, inputs, offsets, packed_inputs, results

from greenlane_kernels import attention

fused = partial(attention, backend="fused")


def test_says_where_it_ran(record_property):
    record_property(
        "device", torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU (Triton's interpreter)"
    )
    assert fused(*inputs(3, 3)).device.type == DEVICE


@pytest.mark.parametrize(
    ("dtype", "dim"),
    [("bfloat16", 64), ("bfloat16", 128), ("float16", 128), ("float16", 256), ("float32", 24)],
)
def test_types_and_head_sizes(dtype, dim):
    assert_accurate(fused, *inputs(150, 150, dim=dim, dtype=getattr(torch, dtype)), causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("q_len", "k_len"), [(1, 1), (2, 67), (128, 128), (129, 127), (65, 257), (200, 3)])
def test_awkward_lengths(q_len, k_len, causal):
    assert_accurate(fused, *inputs(q_len, k_len, heads=1), causal=causal)


@pytest.mark.parametrize(
    ("window", "causal"), [(1, True), (70, True), (33, False), ((0, 90), False), ((64, 5), True)]
)
def test_windows(window, causal):
    assert_accurate(fused, *inputs(190, 260, heads=1), window=window, causal=causal)


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_grouped_heads_with_an_offset(kv_heads):
    tensors = inputs(70, 90, batch=2, heads=6, kv_heads=kv_heads)
    assert_accurate(fused, *tensors, offsets(6), causal=True, window=50)


@pytest.mark.parametrize("offset", [None, 0.5, -math.inf])
def test_a_query_that_sees_no_key_gives_zeros(offset):
    q, k, v = (x.requires_grad_() for x in inputs(300, 20, heads=1))
    offset = None if offset is None else torch.tensor([offset], device=DEVICE, requires_grad=True)
    out = fused(q, k, v, causal=True, softmax_offset=offset)
    out.sum().backward()
    assert not out[:, :, :280].any()
    assert not q.grad[:, :, :280].any()
    assert out[:, :, 280:].any(dim=3).all()
    assert all(x.grad.isfinite().all() for x in (q, k, v, offset) if x is not None)


def test_large_logits():
    q, k, v = inputs(130, 130)
    assert_accurate(fused, q * 30, k * 30, v, offsets() * 500, causal=True)


def test_logits_all_far_below_zero():
    q, k, v = inputs(130, 130)
    assert_accurate(fused, q + 8, k - 8, v)


@pytest.mark.parametrize("scale", [0.0, -0.2, 1])
def test_scales(scale):
    assert_accurate(fused, *inputs(70, 70), causal=True, scale=scale)


@pytest.mark.parametrize(
    "restride",
    [
        pytest.param(lambda x: x.transpose(1, 2).contiguous().transpose(1, 2), id="length-major"),
        pytest.param(lambda x: torch.cat([x, x, x], dim=3)[..., 64:128], id="packed"),
        pytest.param(lambda x: x.mT.contiguous().mT, id="dim-major"),
        pytest.param(lambda x: x[:1].expand_as(x), id="broadcast"),
        pytest.param(lambda x: torch.cat([x[..., :1], x], dim=3)[..., 1:], id="misaligned"),
    ],
)
@pytest.mark.parametrize(
    "length", [20, 70] if DEVICE == "cuda" else [70]
)  # On Hopper, each has its own kernels.
def test_strided_inputs(restride, length):
    assert_accurate(fused, *map(restride, inputs(length, length, batch=2)), offsets(4)[::2], causal=True)


@pytest.mark.parametrize(("q_len", "k_len", "window"), [(1, 1500, None), (3, 1100, None), (1, 2000, 700)])
def test_decoding_splits_the_keys(q_len, k_len, window):
    tensors = inputs(q_len, k_len, heads=4, kv_heads=1)
    assert_accurate(fused, *tensors, offsets(4), causal=True, window=window, gradients=False)


@pytest.mark.parametrize(
    ("k_lens", "offset", "options"),
    [
        pytest.param(None, None, {}, id="full"),
        pytest.param(None, offsets(), {"causal": True, "window": 40}, id="causal-window"),
        pytest.param([90, 5, 0, 30, 70], None, {"causal": True}, id="other-key-lengths"),
        pytest.param([90, 5, 0, 30, 70], offsets(), {"window": (20, 3)}, id="other-key-lengths-window"),
    ],
)
def test_packed_sequences(k_lens, offset, options):
    tensors, bounds = packed_inputs([1, 0, 64, 131, 17], k_lens, kv_heads=1)
    assert_accurate(fused, *tensors, offset, **bounds, **options)


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_nan_stays_in_its_own_packed_sequence():
    tensors, bounds = packed_inputs([20, 30, 25], heads=1)
    for x in tensors:
        x[20:50] = math.nan
    for result in results(fused, tensors, tensors[0], **bounds):
        assert result.isnan().flatten(1).any(dim=1).tolist() == [False] * 20 + [True] * 30 + [False] * 25


def test_packed_sequences_cut_from_one_projection():
    tensors, bounds = packed_inputs([50, 20])
    assert_accurate(fused, *torch.stack(tensors, dim=1).unbind(1), **bounds, causal=True)


def test_logits_that_keep_rising():
    """The Hopper kernels let a row's peak lag, and rescale only when it falls far behind."""
    q, k, v = inputs(70, 700, heads=1, dtype=torch.float16)
    q[..., 0], k[..., 0] = 8, torch.linspace(0, 20, 700)
    assert_accurate(fused, q, k, v, gradients=False)


@pytest.mark.parametrize(("batch", "q_len", "k_len"), [(0, 4, 4), (1, 0, 4), (1, 4, 0)])
def test_empty_tensors(batch, q_len, k_len):
    q, k, v = (x.requires_grad_() for x in inputs(q_len, k_len, batch=batch))
    out = fused(q, k, v)
    out.sum().backward()
    assert out.shape == q.shape
    assert not any(x.any() for x in (out, q.grad, k.grad, v.grad))


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_nan_is_not_hidden():
    q, k, v = inputs(70, 70)
    q[0, 0, 5, 0] = math.nan
    assert fused(q, k, v).isnan().any(dim=3).nonzero().tolist() == [[0, 0, 5]]


@pytest.mark.parametrize("threshold", [1e-6, 1e-4])
def test_skipping_stays_within_its_bound(threshold):
    q, k, v = inputs(70, 400)
    q[..., 0], k[:, :, 0, 0] = 10, 20
    v[:, :, 0] = 0
    whole, skipped = fused(q, k, v), fused(q, k, v, skip_softmax_threshold=threshold)
    assert (whole - skipped).abs().max() <= 2 * threshold * 400 * v.abs().max()
    assert skipped.abs().sum() < whole.abs().sum(), "nothing was skipped"


def test_skipping_keeps_blocks_that_matter():
    assert_accurate(
        partial(fused, skip_softmax_threshold=1e-4), *inputs(70, 400), causal=True, gradients=False
    )
