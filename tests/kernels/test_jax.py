"""The JAX side against a pure-JAX reference in float64, and against the PyTorch side."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from greenlane_kernels.jax import SelfAttention, attention


def reference(q, k, v, offset, *, causal=False, window=None):
    k, v = (jnp.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    ahead = jnp.arange(k.shape[2]) - jnp.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None]
    seen = (ahead <= (0 if causal else jnp.inf)) & (abs(ahead) < (window or jnp.inf))
    logits = jnp.where(seen, q @ k.mT * q.shape[3] ** -0.5, -jnp.inf)
    sink = jnp.broadcast_to(offset.astype(q.dtype)[:, None, None], (*q.shape[:3], 1))
    return jax.nn.softmax(jnp.concatenate([logits, sink], axis=3))[..., :-1] @ v


def ours(backend):
    return lambda q, k, v, offset, **options: attention(
        q, k, v, softmax_offset=offset, backend=backend, **options
    )


def arrays(q_len, k_len, dim, dtype):
    """q, k, v, the offset and the output's gradient."""
    random = np.random.default_rng(q_len)
    q, k, v, d_out = (
        random.normal(size=(2, *shape, dim)) for shape in ((4, q_len), (2, k_len), (2, k_len), (4, q_len))
    )
    offset = np.linspace(-1, 4, 4, dtype=np.float32)
    return q.astype(dtype), k.astype(dtype), v.astype(dtype), offset, d_out.astype(dtype)


def results(function, *inputs, **options):
    def both_ways(*inputs):
        out, pull_back = jax.vjp(partial(function, **options), *inputs[:4])
        return out, *pull_back(inputs[4])

    return [np.asarray(x, np.float64) for x in jax.jit(both_ways)(*inputs)]


@pytest.mark.parametrize(
    ("q_len", "k_len", "dim", "dtype", "options"),
    [
        (130, 70, 64, jnp.bfloat16, {"causal": True}),
        (67, 200, 128, jnp.float16, {"window": 40}),
        (1, 65, 24, jnp.float32, {}),
    ],
)
def test_against_float64(q_len, k_len, dim, dtype, options):
    inputs = arrays(q_len, k_len, dim, dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        baseline = results(reference, *inputs, **options)
        with jax.enable_x64():
            exact = results(reference, *(x.astype(np.float64) for x in inputs), **options)
    rounding = max(float(jnp.finfo(dtype).eps), 2e-6)
    for backend in ("fused", "unfused"):
        found = results(ours(backend), *inputs, **options)
        for name, result, plain, truth in zip(
            ("out", "dq", "dk", "dv"), found, baseline, exact, strict=False
        ):
            limit = 2 * abs(plain - truth).max() + rounding / 2 * abs(truth).max()
            assert abs(result - truth).max() <= limit, f"{backend} {name}"
        terms = np.sqrt(np.square(exact[0] * inputs[4].astype(np.float64)).sum(axis=(0, 2, 3)))
        assert (abs(found[4] - exact[4]) <= 2 * abs(baseline[4] - exact[4]) + rounding * terms).all(), backend


def test_against_the_pytorch_side():
    torch = pytest.importorskip("torch")
    from greenlane_kernels import attention as torch_attention

    inputs, options = arrays(50, 70, 16, np.float32), {"causal": True, "window": (20, 0)}
    q, k, v, offset, d_out = (torch.tensor(x, requires_grad=True) for x in inputs)
    out = torch_attention(q, k, v, softmax_offset=offset, **options)
    expected = [out.detach(), *torch.autograd.grad(out, (q, k, v, offset), d_out)]
    for found, wanted in zip(results(ours("fused"), *inputs, **options), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("backend", ["fused", "unfused"])
def test_without_an_offset_a_query_that_sees_no_key_gives_zeros(backend):
    def no_offset(q, k, v, _):
        return attention(q, k, v, causal=True, backend=backend)

    out, dq, *rest = results(no_offset, *arrays(70, 3, 16, jnp.bfloat16))
    assert not out[:, :, :67].any()
    assert not dq[:, :, :67].any()
    assert out[:, :, 67:].any(axis=3).all()
    assert all(np.isfinite(x).all() for x in (dq, *rest))


def test_both_layers_take_one_parameter_tree():
    fused, unfused = (
        SelfAttention(heads=4, kv_heads=2, head_dim=16, causal=True, backend=name)
        for name in ("fused", "unfused")
    )
    params = jax.jit(fused.init, static_argnums=1)(jax.random.key(0), 32)
    assert jax.tree.structure(params) == jax.tree.structure(
        jax.eval_shape(partial(unfused.init, features=32), jax.random.key(0))
    )
    x = np.random.default_rng(0).normal(size=(2, 40, 32)).astype(np.float32)

    def gradients(layer):
        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.grad(lambda params: jnp.square(layer.apply(params, x)).sum()))(params)

    found, wanted = gradients(fused), gradients(unfused)
    for name in params:
        assert np.any(wanted[name]), name
        np.testing.assert_allclose(found[name], wanted[name], atol=2e-5 * np.abs(wanted[name]).max())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cudnn"}, "'fused' or 'unfused'"),
        ({"softmax_offset": np.zeros(4, np.float16)}, "float32"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        attention(*arrays(4, 4, 16, np.float32)[:3], **options)
