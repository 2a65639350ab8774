"""Runs in a pod: takes 1 GiB at a time until CUDA refuses, reports, and goes on using its GPU."""

import json
import os
import signal
import sys
import time
import uuid

from cuda.bindings import driver as cuda

MIB = 1 << 20


def checked(answer):
    status, *values = answer
    if status != cuda.CUresult.CUDA_SUCCESS:
        sys.exit(f"CUDA failed: {status.name}")
    return values[0] if len(values) == 1 else values


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
checked(cuda.cuInit(0))
devices = [checked(cuda.cuDeviceGet(i)) for i in range(checked(cuda.cuDeviceGetCount()))]
checked(cuda.cuCtxSetCurrent(checked(cuda.cuDevicePrimaryCtxRetain(devices[0]))))
_, total = checked(cuda.cuMemGetInfo())

held = 0
while (status := cuda.cuMemAlloc(1024 * MIB)[0]) == cuda.CUresult.CUDA_SUCCESS:
    held += 1024

report = {
    "gpus": [f"GPU-{uuid.UUID(bytes=checked(cuda.cuDeviceGetUuid(d)).bytes)}" for d in devices],
    "totalMiB": total // MIB,
    "heldMiB": held,
    "refusedWith": status.name,
    "user": os.getuid(),
}
print(json.dumps(report), flush=True)

while "--once" not in sys.argv:
    checked(cuda.cuMemFree(checked(cuda.cuMemAlloc(16 * MIB))))
    print("working", flush=True)
    time.sleep(0.5)
