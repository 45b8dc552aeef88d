"""Every argument of the public call reaches the kernel, under its own name or a listed one.

Each argument is changed in turn while launches are recorded; whatever changes at the kernel is where it went.
"""

import inspect
import sys

import pytest
import torch
from judge.pytorch import DEVICE, bounds, inputs, offsets, packed_inputs

from greenlane_kernels import attention, launch
from greenlane_kernels.hopper import driver

ALIASES = {
    "causal": {"high"},
    "window": {"low", "high"},
    "skip_softmax_threshold": {"log2_threshold"},
}
EXCLUDED = {"backend": "chooses the kernel", "preserve_layout": "sets only the strides of the output"}
# Written by the kernel, so their contents at launch mean nothing; and the order of tiles, which follows the mask.
IGNORED = {"out", "lse", "counter", "section", "tail"}


def comparable(value, tensors):
    if isinstance(value, tuple):  # A tensor with its strides, or its descriptors.
        value = getattr(value[0], "base", value[0])
    if isinstance(value, launch.Address):
        value = tensors[value.name]
    return value.float().sum().item() if isinstance(value, torch.Tensor) else value


@pytest.fixture
def routes(monkeypatch):
    """Maps each argument of a function to the kernel parameters that change with it."""
    launches = []

    def keep(named, tensors=None):
        launches.append(
            {name: comparable(value, tensors) for name, value in named.items() if name not in IGNORED}
        )

    def record(kernel, _device, _programs, *args, **kwargs):
        keep({**dict(zip(kernel.arg_names, args, strict=False)), **kwargs})

    monkeypatch.setattr(
        driver.Launch, "__call__", lambda self, _stream, tensors: keep(self.arguments, tensors)
    )
    real = launch.launch
    attention(*inputs(0, 0))
    for name, module in list(sys.modules.items()):
        if name.startswith("greenlane_kernels.") and getattr(module, "launch", None) is real:
            monkeypatch.setattr(module, "launch", record)

    def trace(function, threshold=0.01):
        q, k, v = inputs(100, 100)
        base = {"q": q, "k": k, "v": v, "causal": False, "window": (50, 40), "softmax_offset": offsets()}
        base |= {"skip_softmax_threshold": threshold, "scale": 0.1, "backend": "fused"}
        changes = {"q": q + 1, "k": k + 1, "v": v + 1, "causal": True, "window": (30, 20), "scale": 0.2}
        changes |= {"softmax_offset": offsets() + 1, "backend": "fused", "preserve_layout": True}
        changes["skip_softmax_threshold"] = threshold and threshold * 2
        changes |= {"cu_seqlens": bounds([30, 70]), "cu_seqlens_k": bounds([20, 80])}
        tensors, packing = packed_inputs([40, 60], [50, 50])
        found = {}
        for name in inspect.signature(function).parameters:
            launches.clear()
            given = base | dict(zip("qkv", tensors, strict=True)) | packing if name in packing else base
            function(**given)
            function(**given | ({name: changes[name]} if name in changes else {}))
            before, after = launches
            found[name] = {parameter for parameter in before if before[parameter] != after[parameter]}
        return found

    return trace


def breaches(found, aliases=ALIASES, excluded=EXCLUDED):
    problems = [f"{name} is listed but is no argument" for name in {*aliases, *excluded} - set(found)]
    for name, reached in found.items():
        if name in excluded:
            if reached:
                problems.append(f"{name} is excluded but reaches {sorted(reached)}")
        elif not reached:
            problems.append(f"{name} does not reach the kernel")
        elif reached != aliases.get(name, {name}):
            problems.append(f"{name} arrives as {sorted(reached)}")
        elif aliases.get(name) == {name}:
            problems.append(f"{name} needs no alias")
    return problems


def test_every_argument_reaches_the_kernel(routes):
    assert breaches(routes(attention)) == []


def test_every_argument_reaches_the_kernel_that_does_not_skip(routes):
    """On Hopper this is another kernel."""
    excluded = EXCLUDED | {"skip_softmax_threshold": "is not given"}
    assert breaches(routes(attention, threshold=None), excluded=excluded) == []


def test_the_op_has_the_public_names():
    attention(*inputs(0, 0))
    names = {argument.name for argument in torch.ops.greenlane.attention.default._schema.arguments}
    assert names == set(inspect.signature(attention).parameters) - {"backend"}


def test_a_dropped_a_new_and_a_misrouted_argument_are_caught(routes):
    def faulty(q, k, v, causal, window, softmax_offset, skip_softmax_threshold, scale, backend, dropout=0.0):
        options = {"causal": causal, "window": window, "skip_softmax_threshold": skip_softmax_threshold}
        return attention(
            q, v, k, **options, softmax_offset=torch.zeros(2, device=DEVICE), scale=scale, backend=backend
        )

    assert breaches(routes(faulty), excluded={"backend": "chooses the kernel"}) == [
        "k arrives as ['v']",
        "v arrives as ['k']",
        "softmax_offset does not reach the kernel",
        "dropout does not reach the kernel",
    ]


@pytest.mark.parametrize(
    ("aliases", "excluded", "problem"),
    [
        ({"bias": {"b"}}, {}, "bias is listed but is no argument"),
        ({}, {"bias": "gone"}, "bias is listed but is no argument"),
        ({"scale": {"sm_scale"}}, {}, "scale arrives as ['scale']"),
        ({"scale": {"scale"}}, {}, "scale needs no alias"),
        ({}, {"scale": "unused"}, "scale is excluded but reaches ['scale']"),
    ],
)
def test_a_stale_entry_is_caught(routes, aliases, excluded, problem):
    assert breaches(routes(attention), ALIASES | aliases, EXCLUDED | excluded) == [problem]
