version: 1

selectors:
  framework: {words: [core, pytorch, jax]}
  level: {words: [L0, L1, L2, L3], default: [L0]}

jobs:
  Build:
    kind: build
    run: python -m build --wheel --no-isolation
    outputs: [dist/*.whl]

  PyTorch-Unit:
    tags: [pytorch, L0]
    needs: [Build]
    gpus: {optional: true}
    run: tests/kernels/against-wheel tests/kernels/test_fused.py
    timeout: 20m
