"""Compiles the Hopper kernels with no GPU, and prints what the assembler made of them."""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from greenlane_kernels.geometry import Band
from greenlane_kernels.hopper import backward_pass, dq_sums, forward_pass


class NoDevice:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def assemble(kernel, _device, programs, *args, **kwargs):
    compiled = kernel.warmup(*args, grid=(programs,), **kwargs)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        code = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", cubin.name], text=True)
    patterns = {"products": r"GMMA\.", "waits": r"WARPGROUP\.DEPBAR", "spills": r"\bSTL\b"}
    counts = {name: len(re.findall(pattern, code)) for name, pattern in patterns.items()}
    print(json.dumps({"kernel": kernel.__name__, "shared": compiled.metadata.shared, **counts}))


def main():
    triton.runtime.driver.set_active(NoDevice())
    forward_pass.launch = backward_pass.launch = assemble
    dq_sums.launch = lambda *args, **kwargs: None
    x = torch.zeros(1, 2, 256, 128, dtype=torch.bfloat16)
    out, lse = forward_pass.forward(x, x, x, None, Band(-256, 0), 0.1)
    backward_pass.backward(x, x, x, x, out, lse, Band(-256, 0), 0.1)


if __name__ == "__main__":
    main()
