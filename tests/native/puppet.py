"""Drives programs/puppet.c: a real process under a real preload, whose calls the test makes."""

import contextlib
import functools
import os
import signal
import struct
import subprocess
import tempfile

MI = 1 << 20
GI = 1 << 30
OUT = bytes(8)  # room for one result
INVALID_VALUE = 1
OUT_OF_MEMORY = 2


class CudaError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} returned {code}")
        self.code = code


def code_of(call, *arguments, **options) -> int:
    try:
        call(*arguments, **options)
    except CudaError as error:
        return error.code
    return 0


def is_refused(call, *arguments, **options) -> bool:
    code = code_of(call, *arguments, **options)
    assert code in (0, OUT_OF_MEMORY)
    return code == OUT_OF_MEMORY


class Puppet:
    """`puppet.cuMemAlloc_v2(OUT, 4096)` makes that call, and returns its outputs or raises."""

    def __init__(self, command, environment):
        self._errors = tempfile.TemporaryFile("a+")  # noqa: SIM115 - until `finish`
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )

    def send(self, name, *arguments):
        words = [f"@{a.hex()}" if isinstance(a, bytes) else str(a % (1 << 64)) for a in arguments]
        print(name, *words, file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, f"the process died: {self.stderr()}"
        result, *buffers = line.split()
        return result if result == "missing" else int(result), [*map(bytes.fromhex, buffers)]

    def raw(self, name, *arguments):
        """The result, and each buffer as the call left it."""
        self.send(name, *arguments)
        return self.receive()

    def result(self, name, *arguments):
        return self.raw(name, *arguments)[0]

    def call(self, name, *arguments):
        code, buffers = self.raw(name, *arguments)
        if code:
            raise CudaError(name, code)
        given = [argument for argument in arguments if isinstance(argument, bytes)]
        pairs = zip(given, buffers, strict=True)
        outputs = [int.from_bytes(after, "little") for before, after in pairs if before is OUT]
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def open_context(self, device=0):
        self.cuInit(0)
        context = self.cuDevicePrimaryCtxRetain(OUT, device)
        self.cuCtxSetCurrent(context)
        return context

    def allocate(self, size):
        return self.cuMemAlloc_v2(OUT, size)

    def free_and_total(self):
        return tuple(self.cuMemGetInfo_v2(OUT, OUT))

    def nvml_memory(self, index=0, version=1):
        self.nvmlInit_v2()
        device = self.nvmlDeviceGetHandleByIndex_v2(index, OUT)
        if version == 1:
            name, request, fields = "nvmlDeviceGetMemoryInfo", bytes(24), ["total", "free", "used"]
        else:
            name, request = "nvmlDeviceGetMemoryInfo_v2", struct.pack("<Q32x", 2 << 24 | 40)
            fields = ["version", "total", "reserved", "free", "used"]
        code, [answer] = self.raw(name, device, request)
        if code:
            raise CudaError(name, code)
        return dict(zip(fields, struct.unpack(f"<{len(fields)}Q", answer), strict=True))

    def stderr(self):
        self._errors.seek(0)
        return self._errors.read()

    def kill(self):
        """With its children."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def finish(self):
        """Lets it exit by itself, which is when a sanitizer reports leaks."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(timeout=60)
        finally:
            self.kill()
            self.process.stdout.close()
        errors = self.stderr()
        self._errors.close()
        assert self.process.returncode in (0, -signal.SIGKILL), errors
        assert "Sanitizer" not in errors, errors
