"""Choosing a back end, refusing bad calls, and the `torch.library` op."""

import math
from functools import partial

import pytest
import torch
from judge.pytorch import DEVICE, assert_accurate, inputs, offsets

from greenlane_kernels import UnsupportedCall, attention, choose_backend, op


def test_the_default_says_what_it_picked_and_why():
    choice = choose_backend(*inputs(8, 8), softmax_offset=offsets())
    assert choice.backend == ("fused" if DEVICE == "cuda" else "unfused")
    assert choice.refusals["flash"] == "has no softmax_offset"
    assert choice.reason.startswith(f"{choice.backend} is the first of")


def test_the_default_falls_back_for_float64():
    q, k, v = inputs(8, 9, dtype=torch.float64)
    assert choose_backend(q, k, v, causal=True).backend == "unfused"
    assert attention(q, k, v, causal=True).dtype == torch.float64


def test_only_fused_skips():
    assert choose_backend(*inputs(8, 8), skip_softmax_threshold=0.01).backend == "fused"
    with pytest.raises(UnsupportedCall, match="no back end can"):
        attention(*inputs(8, 8, dtype=torch.float64), skip_softmax_threshold=0.01)


@pytest.mark.parametrize(
    ("backend", "options", "reason"),
    [
        ("flash", {"window": 4}, "has no window"),
        ("flash", {"softmax_offset": offsets()}, "has no softmax_offset"),
        ("flash", {"causal": True}, "bottom-right"),
        ("cudnn", {"window": 4}, "has no window|needs a GPU"),
        ("unfused", {"skip_softmax_threshold": 0.01}, "has no skip_softmax_threshold"),
    ],
)
def test_a_named_back_end_ignores_nothing(backend, options, reason):
    with pytest.raises(UnsupportedCall, match=reason):
        attention(*inputs(8, 12), backend=backend, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": "Flash"}, "one of fused, cudnn, flash, unfused"),
        ({"scale": math.nan}, "finite"),
        ({"skip_softmax_threshold": 1.0}, "below 1"),
        ({"softmax_offset": offsets().half()}, "must be float32"),
        ({"softmax_offset": offsets(device="meta")}, "one device"),
        ({"softmax_offset": 0.5}, "must be a torch.Tensor"),
        ({"k": inputs(8, 8, dtype=torch.float16)[1]}, "share one floating-point type"),
        ({"skip_softmax_threshold": 0.1, "softmax_offset": offsets().requires_grad_()}, "for inference"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attention(**dict(zip("qkv", inputs(8, 8), strict=True)) | change)


@pytest.mark.parametrize("offset", [None, offsets(4)], ids=["plain", "offset"])
def test_unfused_with_hidden_rows(offset):
    tensors = inputs(50, 30, heads=4, kv_heads=2)
    assert_accurate(partial(attention, backend="unfused"), *tensors, offset, causal=True, window=9)


def test_opcheck():
    tensors = [x.requires_grad_() for x in (*inputs(40, 50, kv_heads=1), offsets())]
    outcomes = torch.library.opcheck(op.attention, (*tensors, True, [20, 0], None, 0.2))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_one_graph_serves_all_lengths():
    compiled = torch.compile(
        partial(attention, backend="fused"), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert_accurate(compiled, *inputs(40, 50), offsets(), causal=True, window=20)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_accurate(compiled, *inputs(45, 70), offsets(), causal=True, window=20)
