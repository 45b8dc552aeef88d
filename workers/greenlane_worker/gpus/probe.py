"""Run as a script: writes to the first visible GPU and reads it back, through the driver alone."""

import ctypes
import sys

SIZE = 64 * 2**20
PATTERN = 0xA5


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} returned CUDA error {status}")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    copy = ctypes.create_string_buffer(SIZE)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(SIZE))
    call("cuMemsetD8_v2", memory, ctypes.c_ubyte(PATTERN), ctypes.c_size_t(SIZE))
    call("cuMemcpyDtoH_v2", copy, memory, ctypes.c_size_t(SIZE))
    if copy.raw.count(PATTERN) != SIZE:
        sys.exit("memory did not read back as written")


if __name__ == "__main__":
    main()
