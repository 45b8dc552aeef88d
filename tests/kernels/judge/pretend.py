"""Lets the choice of a back end be tested without the GPU that it is made for."""

import torch

from greenlane_kernels import backends, hopper


class AsIfOnGpu(torch.Tensor):
    is_cuda = True


def allow_pytorch_kernels(monkeypatch):
    for check in ("can_use_flash_attention", "can_use_cudnn_attention"):
        monkeypatch.setattr(torch.backends.cuda, check, lambda _: True)


def report_an_h100(monkeypatch):
    for module in (backends, hopper):
        monkeypatch.setattr(module, "capability", lambda _: 9)
    monkeypatch.setattr(backends, "multiprocessors", lambda _: 132)
