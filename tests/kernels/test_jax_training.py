"""One fused layer learns to name the token at the mirrored position."""

import jax
import jax.numpy as jnp
import numpy as np

from greenlane_kernels.jax import SelfAttention

TOKENS, LENGTH, FEATURES = 8, 16, 32
STEPS = 200
# Guessing scores ln(8) = 2.08.
LOSS_LIMIT = 0.1


def test_the_layer_learns(record_property):
    layer = SelfAttention(heads=2, head_dim=16)
    positions = np.eye(LENGTH, FEATURES, TOKENS, dtype=np.float32)

    def loss_of(params, tokens):
        x = 3 * (jax.nn.one_hot(tokens, FEATURES) + positions)
        logits = layer.apply(params, x.astype(jnp.bfloat16))[..., :TOKENS].astype(jnp.float32)
        return -jnp.mean(
            jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(tokens[:, ::-1], TOKENS), axis=2)
        )

    @jax.jit
    def step(params, tokens):
        loss, gradients = jax.value_and_grad(loss_of)(params, tokens)
        return loss, jax.tree.map(lambda value, gradient: value - 0.5 * gradient, params, gradients)

    params = jax.jit(layer.init, static_argnums=1)(jax.random.key(0), FEATURES)
    for tokens in np.random.default_rng(0).integers(TOKENS, size=(STEPS, 8, LENGTH)):
        loss, params = step(params, tokens)
    record_property("loss", round(float(loss), 4))
    assert loss < LOSS_LIMIT
    assert np.all(params["softmax_offset"])
