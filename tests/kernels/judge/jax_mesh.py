"""Prints how far a layer sharded over four devices is from the same layer on one."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from greenlane_kernels.jax import SelfAttention

SPECS = {
    "query": PartitionSpec(None, "heads"),
    "key": PartitionSpec(None, "heads"),
    "value": PartitionSpec(None, "heads"),
    "out": PartitionSpec("heads"),
    "softmax_offset": PartitionSpec("heads"),
}


def main():
    jax.config.update("jax_default_matmul_precision", "highest")
    devices = jax.devices()[:4]
    fused, unfused = (
        SelfAttention(heads=4, kv_heads=2, head_dim=16, causal=True, backend=name)
        for name in ("fused", "unfused")
    )
    params = fused.init(jax.random.key(0), 32)
    x = jax.random.normal(jax.random.key(1), (4, 70, 32))
    sharded = jax.shard_map(
        lambda params, x: jax.lax.psum(fused.apply(params, x), "heads"),
        mesh=Mesh(np.reshape(devices, (2, 2)), ("batch", "heads")),
        in_specs=(SPECS, PartitionSpec("batch")),
        out_specs=PartitionSpec("batch"),
        check_vma=False,
    )

    def gradients(apply):
        return jax.jit(jax.grad(lambda params: jnp.square(apply(params, x)).sum()))(params)

    found, wanted = gradients(sharded), gradients(unfused.apply)
    errors = {
        name: float(np.abs(np.subtract(found[name], wanted[name])).max() / np.abs(wanted[name]).max())
        for name in params
    }
    print(
        json.dumps(
            {"platform": devices[0].platform, "devices": len(found["query"].devices()), "errors": errors}
        )
    )


if __name__ == "__main__":
    main()
