"""Compiles the Hopper kernels with no GPU, and prints what the assembler made of them."""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from greenlane_kernels.geometry import Band
from greenlane_kernels.hopper import calls, driver, tuning


class NoDevice:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def assemble(_launch, kernel, programs, **arguments):
    if not kernel.is_gluon():
        return
    compiled = kernel.warmup(grid=(programs,), **arguments)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        code = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", cubin.name], text=True)
    patterns = {"products": r"GMMA\.", "waits": r"WARPGROUP\.DEPBAR", "spills": r"\bSTL\b"}
    counts = {name: len(re.findall(pattern, code)) for name, pattern in patterns.items()}
    print(json.dumps({"kernel": kernel.__name__, "shared": compiled.metadata.shared, **counts}))


def main():
    triton.runtime.driver.set_active(NoDevice())
    driver.Launch.__init__ = assemble
    calls.multiprocessors = tuning.multiprocessors = lambda device: 132
    # A dense batch, and a packed one with the head size that is shortest of room.
    for shape, sequences in [((1, 2, 256, 128), 0), ((256, 2, 256), 3)]:
        call = (0, torch.bfloat16, shape, shape, sequences)
        strides = torch.empty(shape).stride()
        calls._forward_plan(*call, (strides,) * 3, False, Band(-256, 0), 0.1, None, False)
        calls._backward_plan(*call, (strides,) * 5, Band(-256, 0), 0.1, False, False)


if __name__ == "__main__":
    main()
