"""FP8 with delayed scaling: native on Hopper, emulated elsewhere."""

import math

import pytest
import torch
from judge.pytorch import DEVICE, inputs, offsets, plain, results

from greenlane_kernels import Fp8Attention, fp8, hopper


def relative_error(ours, exact):
    return ((ours.double() - exact).norm() / exact.norm()).item()


def in_fp8(x):
    descale = 2.0 ** math.ceil(math.log2(x.abs().max().item() / 448))
    return (x.float() / descale).to(torch.float8_e4m3fn).to(x.dtype) * descale


@pytest.mark.parametrize(
    ("dim", "q_len", "k_len", "options"),
    [
        (128, 1030, 1100, {}),
        (128, 333, 200, {"causal": True}),
        (64, 130, 401, {"window": (90, 7)}),
        (64, 5, 300, {"causal": True}),
    ],
)
def test_error_is_at_most_twice_that_of_rounding_the_inputs(dim, q_len, k_len, options):
    q, k, v = inputs(q_len, k_len, dim=dim, heads=4, kv_heads=2)
    tensors, d_out = [q * 64, k / 64, v * 1000, offsets(4)], q.flip(2)
    module = Fp8Attention(**options).to(DEVICE)
    module(*tensors[:3])
    ours = results(module, tensors, d_out)
    baseline = results(plain, [*map(in_fp8, tensors[:3]), tensors[3]], d_out, **options)
    exact = results(plain, [x.double() for x in tensors], d_out, **options)
    for result, rounded, truth in zip(ours[:4], baseline, exact, strict=False):
        assert 0.01 < relative_error(result, truth) <= 2 * relative_error(rounded, truth)
    terms = (exact[0] * d_out).square().sum(dim=(0, 2, 3)).sqrt()
    assert ((ours[4] - exact[4]).abs() <= torch.finfo(torch.float8_e4m3fn).eps * terms).all()


@pytest.mark.parametrize("heavy", [0, 8])
def test_very_many_weightless_keys_add_up_to_nothing(heavy):
    """On Hopper the weight of key 8 is estimated and that of key 0 is not. Estimates have a floor above zero."""
    q = torch.ones(1, 1, 2, 64, device=DEVICE, dtype=torch.bfloat16)
    k = q.new_zeros(1, 1, 2**20 if DEVICE == "cuda" else 64, 64)
    k[:, :, heavy] = 8
    assert Fp8Attention().to(DEVICE)(q, k, k).unique().tolist() == pytest.approx([8], rel=0.005)


def test_scales_lag_by_one_step_and_forget_after_the_history():
    module = Fp8Attention(history=2).to(DEVICE)
    ones = torch.ones(1, 1, 40, 64, device=DEVICE, dtype=torch.bfloat16)
    outputs, descales = [], []
    for size in (1024, 1024, 1, 1):
        outputs.append(module(ones, ones, ones * size).max().item())
        descales.append(module.descales()[2].item())
    assert outputs == pytest.approx([448, 1024, 1, 1], rel=0.01), "the first step saturates"
    assert descales == [4, 4, 4, 2**-8]


def test_evaluation_records_nothing():
    module = Fp8Attention().to(DEVICE).eval()
    module(*inputs(40, 40))
    assert not module.amax_history.any()


def test_an_overflow_does_not_ruin_later_steps():
    module = Fp8Attention().to(DEVICE)
    q, k, v = inputs(40, 40)
    module(q, k, v)
    before = module(q, k, v)
    module(q * math.inf, k * math.nan, v)
    assert torch.equal(module(q, k, v), before)


def test_casting_the_model_keeps_the_history_exact():
    module = Fp8Attention().to(DEVICE)
    module.amax_history.fill_(1.2345678)
    before = module.amax_history.clone()
    assert torch.equal(module.bfloat16().amax_history, before)


def test_a_history_of_another_type_is_refused_until_it_is_cast_back():
    module = Fp8Attention().eval()
    module.load_state_dict({"amax_history": module.amax_history.bfloat16()}, assign=True)
    with pytest.raises(ValueError, match=r"amax_history is torch\.bfloat16"):
        module(*inputs(8, 8, device="cpu"))
    assert module.float()(*inputs(8, 8, device="cpu")).isfinite().all()


def test_it_traces_as_one_graph():
    eager, traced = Fp8Attention(causal=True).to(DEVICE), Fp8Attention(causal=True).to(DEVICE)
    traced.compile(fullgraph=True, backend="aot_eager")
    for _ in range(2):
        assert torch.equal(traced(*inputs(40, 40)), eager(*inputs(40, 40)))
    assert torch.equal(traced.amax_history, eager.amax_history)


def test_the_op_in_graphs_that_the_first_release_exported_keeps_its_schema():
    """A saved graph names each argument."""
    released = torch.ops.greenlane.fp8_attention.default
    assert str(released._schema) == (
        "greenlane::fp8_attention(Tensor q, Tensor k, Tensor v, Tensor? softmax_offset, bool causal, "
        "SymInt[]? window, Tensor descales, float scale) -> (Tensor, Tensor, Tensor)"
    )
    assert torch.Tag.pt2_compliant_tag in released.tags


@pytest.mark.parametrize("largest_value", [3000, torch.finfo(torch.bfloat16).max])
def test_that_op_computes_what_the_layer_does(monkeypatch, largest_value):
    tensors = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in inputs(70, 70)]
    module = Fp8Attention(causal=True, window=(20, 0), scale=0.1).to(DEVICE)
    module.amax_history[0] = torch.tensor([1, 30, largest_value])
    descales, expected = module.descales(), module(*tensors, softmax_offset=offsets())

    def emulated(q, k, v, offset, causal, window, history, scale, preserve_layout):
        options = {"causal": causal, "window": window, "scale": scale, "preserve_layout": preserve_layout}
        layer = Fp8Attention(**options, history=len(history)).to(DEVICE)
        layer.amax_history.copy_(history)
        return layer(q, k, v, softmax_offset=offset), q.new_empty(0), None, layer.amax_history

    if not hopper.suits_fp8(*tensors, 0.1):
        monkeypatch.setattr(fp8, "_attention", emulated)
    out, _, amax = torch.ops.greenlane.fp8_attention(*tensors, offsets(), True, [20, 0], descales, 0.1)
    assert out.is_contiguous()
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    assert amax.tolist() == [x.abs().max().item() for x in tensors]


@pytest.mark.parametrize("history", [0, 1.5, 10**9])
def test_a_bad_history_is_named(history):
    with pytest.raises(ValueError, match="history is"):
        Fp8Attention(history=history)
