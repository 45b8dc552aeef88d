"""How outputs and gradients are stored. Programs call `view` on them, which works for only one layout."""

import io
from functools import partial

import pytest
import torch
from judge.pretend import AsIfOnGpu, allow_pytorch_kernels, report_an_h100
from judge.pytorch import DEVICE, assert_accurate, inputs, needs_gpu, offsets, results
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import pad, scaled_dot_product_attention

from greenlane_kernels import Fp8Attention, attention, backends, choose_backend, hopper, op
from greenlane_kernels.geometry import Band

fused = partial(attention, backend="fused")
ORDERS = {"batch-first": (0, 2, 1, 3), "sequence-first": (2, 0, 1, 3)}
every_order = pytest.mark.parametrize("order", ORDERS.values(), ids=list(ORDERS))
# On Hopper, each length has its own kernels.
every_kernel = pytest.mark.parametrize("length", [20, 70] if DEVICE == "cuda" else [20])


def stored(order, length, **sizes):
    """q, k and v, with their axes in memory in this order."""
    back = [order.index(axis) for axis in range(4)]
    return [x.permute(order).contiguous().permute(back) for x in inputs(length, length, batch=2, **sizes)]


@every_order
@every_kernel
@pytest.mark.parametrize("preserve_layout", [False, True])
def test_fused_is_contiguous_unless_asked_and_gradients_follow_their_inputs(order, length, preserve_layout):
    tensors, call = stored(order, length), partial(fused, preserve_layout=preserve_layout)
    assert_accurate(call, *tensors, causal=True)
    out, *gradients = results(call, tensors, tensors[0])
    assert (out.permute(order) if preserve_layout else out).is_contiguous()
    assert [x.stride() for x in gradients] == [x.stride() for x in tensors]


@every_order
@pytest.mark.parametrize("backend", [None, "unfused", "flash", pytest.param("cudnn", marks=needs_gpu)])
def test_the_other_back_ends_preserve_the_layout_too(order, backend):
    tensors, call = stored(order, 40), partial(attention, backend=backend, preserve_layout=True)
    assert call(*tensors).permute(order).is_contiguous()
    if backend == "unfused":
        assert_accurate(call, *tensors)


def test_the_layout_is_preserved_where_pytorch_pads_the_heads(monkeypatch):
    def padded(*tensors, **options):
        return scaled_dot_product_attention(*(pad(x, (0, 4)) for x in tensors), **options)[..., :-4]

    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "scaled_dot_product_attention", padded)
    tensors = stored(ORDERS["batch-first"], 40, dim=20)
    call = partial(attention, backend="flash", preserve_layout=True)
    assert call(*tensors).transpose(1, 2).is_contiguous()
    assert_accurate(call, *tensors)


def test_a_broadcast_axis_keeps_its_place():
    q, k, v = stored(ORDERS["batch-first"], 8)
    assert fused(q[:1].expand_as(q), k, v, preserve_layout=True).transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("trailing", [(), (None, None, True)], ids=["contiguous", "preserved"])
def test_a_tracer_is_told_the_real_strides(trailing):
    tensors = stored(ORDERS["sequence-first"], 8)
    arguments = (*tensors, None, False, None, None, 0.2, *trailing)
    assert op.attention(*arguments)[0].is_contiguous() == (not trailing)
    assert torch.library.opcheck(op.attention, arguments, test_utils="test_faketensor") == {
        "test_faketensor": "SUCCESS"
    }


@pytest.mark.parametrize("backend", [None, "fused", "unfused"])
def test_one_graph_preserves_the_layout_for_all_lengths(backend):
    torch.compiler.reset()
    call = partial(attention, backend=backend, preserve_layout=True)
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for length, stance in ((10, "default"), (13, "fail_on_recompile")):
        tensors = stored(ORDERS["batch-first"], length, heads=3)
        with torch.compiler.set_stance(stance):
            assert results(compiled, tensors, tensors[0])[0].transpose(1, 2).is_contiguous()


@pytest.fixture
def on_hopper(monkeypatch):
    """Without such a GPU, calls are routed as if there were one, and the CPU's kernels stand in."""
    if DEVICE == "cuda":
        if torch.cuda.get_device_capability()[0] != 9:
            pytest.skip("needs a Hopper GPU or none")
        return lambda x: x

    real = backends.run

    def run(backend, call):
        q, k, v = (x.as_subclass(torch.Tensor) for x in call[:3])
        return real("flash" if backend == "cudnn" else backend, call._replace(q=q, k=k, v=v))

    monkeypatch.setattr(backends, "run", run)
    report_an_h100(monkeypatch)
    allow_pytorch_kernels(monkeypatch)
    return lambda x: x.as_subclass(AsIfOnGpu)


@every_order
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize(
    ("dim", "length", "options", "contiguous"),
    [
        (64, 33, {}, True),
        (128, 70, {}, True),
        (64, 32, {}, False),
        (96, 70, {}, False),
        (96, 20, {"window": 8}, True),
        (96, 20, {"softmax_offset": offsets()}, True),
    ],
)
def test_the_default_on_hopper_keeps_the_layouts_of_the_first_release(
    on_hopper, order, training, dim, length, options, contiguous
):
    tensors = [on_hopper(x.requires_grad_(training)) for x in stored(order, length, dim=dim)]
    out = attention(*tensors, **options)
    assert (out if contiguous else out.permute(order)).is_contiguous()


def test_decoding_on_hopper_is_contiguous(on_hopper):
    assert attention(*map(on_hopper, stored((1, 0, 2, 3), 1, dim=96))).is_contiguous()


def test_a_named_back_end_on_hopper_keeps_its_own_layout(on_hopper):
    tensors = map(on_hopper, stored(ORDERS["batch-first"], 40, dim=96))
    assert attention(*tensors, backend="unfused").is_contiguous()


def test_emulated_fp8_on_hopper_is_stored_like_its_queries(on_hopper):
    tensors = map(on_hopper, stored(ORDERS["batch-first"], 40, dim=96))
    assert Fp8Attention().to(DEVICE)(*tensors).transpose(1, 2).is_contiguous()


def test_turning_flash_off_does_not_change_the_layout(on_hopper, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "can_use_flash_attention", lambda _: False)
    tensors = map(on_hopper, stored(ORDERS["batch-first"], 40, dim=96))
    assert attention(*tensors).transpose(1, 2).is_contiguous()


def test_a_short_call_goes_to_cudnn_only_if_its_layout_is_wanted(on_hopper):
    tensors = [on_hopper(x) for x in stored(ORDERS["batch-first"], 128)]
    assert choose_backend(*tensors).backend == "fused"
    assert choose_backend(*tensors, preserve_layout=True).backend == "cudnn"
    assert choose_backend(*(x.contiguous() for x in tensors)).backend == "cudnn"
    assert choose_backend(*map(on_hopper, stored(ORDERS["batch-first"], 128, dim=96))).backend == "cudnn"


class Model(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend

    def forward(self, x):
        return self.attend(*[x.transpose(1, 2)] * 3)


def exported_output(attend, x, shortest, longest):
    """Export fails if the choice of a back end or a layout has tested the length."""
    lengths = torch.export.Dim("length", min=shortest, max=longest)
    program = torch.export.export(Model(attend).eval(), (x,), dynamic_shapes=({1: lengths},))
    return program.graph.output_node().args[0][0].meta["val"]


@pytest.mark.parametrize("fp8", [False, True])
def test_an_export_for_the_cpu_takes_all_lengths(fp8):
    out = exported_output(Fp8Attention() if fp8 else attention, torch.randn(2, 50, 4, 64), 2, 4096)
    assert out.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(
    ("fp8", "dim", "lengths", "preserve_layout", "contiguous"),
    [
        (False, 96, (2, 4096), False, False),
        (False, 64, (33, 4096), False, True),
        (False, 64, (2, 4096), True, False),
        (True, 64, (33, 4096), False, True),
        (True, 64, (2, 32), False, False),
        (True, 64, (2, 4096), True, False),
    ],
)
def test_an_export_for_hopper_takes_all_lengths(monkeypatch, fp8, dim, lengths, preserve_layout, contiguous):
    report_an_h100(monkeypatch)
    with FakeTensorMode(), torch.device("cuda", 0):
        x = torch.empty(2, lengths[1] - 1, 4, dim, dtype=torch.bfloat16)
        attend = (
            Fp8Attention(preserve_layout=preserve_layout)
            if fp8
            else partial(attention, preserve_layout=preserve_layout)
        )
    out = exported_output(attend, x, *lengths)
    assert (out if contiguous else out.transpose(1, 2)).is_contiguous()


@pytest.mark.skipif(not hopper.KNOWN_TRITON, reason="the Hopper kernels are not used with this Triton")
@every_order
@pytest.mark.parametrize("preserve_layout", [False, True])
@pytest.mark.parametrize(("planner", "option"), [("_forward_plan", None), ("_fp8_plan", 16)])
def test_a_hopper_kernel_writes_with_the_strides_that_its_output_is_given(
    monkeypatch, order, preserve_layout, planner, option
):
    launches = []
    monkeypatch.setattr(hopper.driver.Launch, "__init__", lambda *_, **arguments: launches.append(arguments))
    for module in (hopper.calls, hopper.tuning):
        monkeypatch.setattr(module, "multiprocessors", lambda _: 132)
    q = stored(order, 200, dim=64)[0]
    plan = getattr(hopper.calls, planner).__wrapped__(
        0, torch.bfloat16, q.shape, q.shape, 0, (q.stride(),) * 3, False, Band(-200, 0), 0.1, option,
        preserve_layout,
    )  # fmt: skip
    expected = (q if preserve_layout else q.contiguous()).stride()
    assert plan.results[0].strides == tuple(launches[-1]["out"][0].strides) == expected
    assert tuple(launches[-1]["q"][0].strides) == q.stride()


@every_order
def test_fp8_is_contiguous_unless_asked(order):
    tensors = [x.requires_grad_() for x in stored(order, 70)]
    usual, preserved = (
        results(Fp8Attention(window=30, preserve_layout=each).to(DEVICE), tensors, tensors[0])
        for each in (False, True)
    )
    assert usual[0].is_contiguous()
    assert preserved[0].permute(order).is_contiguous()
    torch.testing.assert_close(preserved, usual)


def test_an_fp8_layer_that_the_first_release_pickled_still_runs():
    layer, file = Fp8Attention(window=4).to(DEVICE), io.BytesIO()
    del layer.preserve_layout
    torch.save(layer, file)
    file.seek(0)
    assert torch.load(file, weights_only=False)(*stored(ORDERS["batch-first"], 8)).is_contiguous()
