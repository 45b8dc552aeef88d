"""A small encoder learns a task that only attention can solve: name the token at the mirrored position."""

from functools import partial

import pytest
import torch
from judge.pytorch import DEVICE
from torch import nn

from greenlane_kernels import Fp8Attention, attention

TOKENS, LENGTH, HEADS, DIM = 16, 40, 2, 64
STEPS = 50
# Guessing scores ln(16) = 2.77.
LOSS_LIMIT = 0.1


class Encoder(nn.Module):
    def __init__(self, fp8):
        super().__init__()
        width = HEADS * DIM
        self.tokens = nn.Embedding(TOKENS, width)
        self.positions = nn.Parameter(torch.randn(LENGTH, width))
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.offset = nn.Parameter(torch.zeros(HEADS))
        self.attend = Fp8Attention(preserve_layout=True) if fp8 else partial(attention, preserve_layout=True)
        self.project = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.classify = nn.Linear(width, TOKENS)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions
        q, k, v = self.qkv(x).bfloat16().unflatten(2, (3, HEADS, DIM)).permute(2, 0, 3, 1, 4)
        x = x + self.project(
            self.attend(q, k, v, softmax_offset=self.offset).transpose(1, 2).flatten(2).float()
        )
        return self.classify(x + self.feed(x))


@pytest.mark.parametrize("fp8", [False, True], ids=["bf16", "fp8"])
def test_the_encoder_learns(fp8, record_property):
    torch.manual_seed(0)
    model = Encoder(fp8).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(STEPS):
        tokens = torch.randint(TOKENS, (16, LENGTH)).to(DEVICE)
        loss = nn.functional.cross_entropy(model(tokens).mT, tokens.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    record_property("loss", round(loss.item(), 4))
    assert loss.item() < LOSS_LIMIT
    assert model.offset.abs().min() > 0
