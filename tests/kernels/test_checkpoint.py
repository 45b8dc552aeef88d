"""The FP8 state is plain tensors: it survives `weights_only=True`, and nothing is ever unpickled."""

import pickle

import pytest
import torch
from judge.pytorch import DEVICE, inputs

from greenlane_kernels import Fp8Attention


def step(module, size):
    return module(*(x * size for x in inputs(64, 64, dim=128)))


def test_a_resumed_run_matches_bit_for_bit(tmp_path):
    original, resumed, fresh = (Fp8Attention(causal=True, history=4).to(DEVICE) for _ in range(3))
    for size in (0.003, 0.01, 0.002):
        step(original, size)
    torch.save(original.state_dict(), tmp_path / "state.pt")
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True, map_location="cpu"))

    assert not torch.equal(step(fresh, 0.005), step(original.eval(), 0.005)), "the state makes no difference"
    original.train()
    for size in (0.005, 2, 0.5, 0.1, 0.1, 0.1):
        assert torch.equal(step(resumed, size), step(original, size))
    assert torch.equal(resumed.amax_history, original.amax_history)


def test_pickled_extra_state_is_refused_unread(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    module = Fp8Attention()
    assert [type(value) for value in module.state_dict().values()] == [torch.Tensor]
    blob = torch.tensor(list(pickle.dumps(Payload())), dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="_extra_state"):
        module.load_state_dict(module.state_dict() | {"_extra_state": blob})
    assert not (tmp_path / "unpickled").exists()


def test_a_history_of_another_length_is_refused():
    with pytest.raises(RuntimeError, match="amax_history"):
        Fp8Attention(history=8).load_state_dict(Fp8Attention(history=4).state_dict())
