"""Hold memory on the first real GPU and keep it busy: python -m bench.gpu.load MIB PERCENT

It needs only the driver. It prints a line once the memory is taken, and runs until it is killed.
"""

import ctypes
import sys
import time

PERIOD = 0.02  # seconds; well inside the 1/6 s or more over which NVML takes utilization

_SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.entry spin(.param .u64 nanoseconds) {
    .reg .u64 now, end;
    .reg .pred early;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
"""


def main() -> None:
    mib, percent = map(int, sys.argv[1:])
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if code := driver[name](*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")

    context, memory, module, kernel = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(mib << 20))
    call("cuModuleLoadData", ctypes.byref(module), _SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    print("ready", flush=True)

    nanoseconds = ctypes.c_uint64(round(PERIOD * percent * 1e7))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    while True:
        due = time.monotonic() + PERIOD
        if percent:
            call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
            call("cuCtxSynchronize")
        time.sleep(max(0, due - time.monotonic()))


if __name__ == "__main__":
    main()
