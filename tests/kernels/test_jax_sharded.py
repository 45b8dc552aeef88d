"""The fused layer split by batch and by heads: over four GPUs, or else four simulated devices."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_sharded_gradients_match_one_device(record_property):
    env = dict(os.environ)
    if int(env.get("GREENLANE_GPU_COUNT", "0")) < 4:
        env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    # The number of devices is fixed when JAX starts, hence a process of its own.
    printed = subprocess.check_output(
        [sys.executable, "-m", "judge.jax_mesh"], env=env, cwd=Path(__file__).parent
    )
    outcome = json.loads(printed.splitlines()[-1])
    record_property("platform", outcome["platform"])
    assert outcome["devices"] == 4
    assert max(outcome["errors"].values()) < 2e-5, outcome["errors"]
