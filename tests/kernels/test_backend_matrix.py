"""Each back end either does a call accurately or refuses it, and the default does them all."""

from functools import partial

import pytest
import torch
from judge.pytorch import DEVICE, assert_accurate, inputs, needs_gpu, offsets

from greenlane_kernels import UnsupportedCall, attention

# The inputs, the options, and whether PyTorch's own kernels can do it.
CASES = {
    "plain": ({"q_len": 96, "k_len": 128}, {}, True),
    "causal": ({"q_len": 128, "k_len": 128, "dim": 128, "dtype": torch.float16}, {"causal": True}, True),
    "grouped": ({"q_len": 64, "k_len": 64, "kv_heads": 1}, {"scale": 0.05}, True),
    "decode": ({"q_len": 1, "k_len": 128}, {"causal": True, "gradients": False}, True),
    "bottom-right": ({"q_len": 40, "k_len": 100}, {"causal": True}, False),
    "window": ({"q_len": 100, "k_len": 100}, {"window": (20, 3)}, False),
    "offset": ({"q_len": 50, "k_len": 50}, {"softmax_offset": offsets()}, False),
}


@pytest.mark.parametrize("backend", [None, "fused", "unfused", "flash", "cudnn"])
@pytest.mark.parametrize("case", CASES)
def test_matrix(case, backend):
    sizes, options, in_pytorch = CASES[case]
    check = partial(assert_accurate, partial(attention, backend=backend), *inputs(**sizes), **options)
    if (backend in ("flash", "cudnn") and not in_pytorch) or (backend == "cudnn" and DEVICE == "cpu"):
        with pytest.raises(UnsupportedCall):
            check()
    else:
        check()


@pytest.mark.parametrize("backend", [None, "unfused", "flash"])
def test_each_traces_as_one_graph(backend):
    compiled = torch.compile(partial(attention, backend=backend), fullgraph=True, backend="aot_eager")
    assert_accurate(compiled, *inputs(48, 48), causal=True)


@needs_gpu
def test_inductor():
    compiled = torch.compile(partial(attention, backend="fused"), fullgraph=True)
    assert_accurate(compiled, *inputs(150, 150), causal=True, window=70)
