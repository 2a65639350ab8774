"""Runs the arbiter, which divides each GPU's time. native/arbiter/orders.h has its protocol."""

import contextlib
import os
import select
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast
from urllib.parse import quote, unquote

from gpushare.hook.files import library_path
from gpushare.model.errors import GpushareError

ARBITER_NAME = "gpushare-arbiter"
# These three are fixed by native/hook/compute/layout.h.
ACTIVITY_NAME = "activity"
GATE_NAME = "gate"
EMPTY_GATE = bytes(4096)

DEFAULT_QUEUE_TARGET_MS = 4.0
_PATIENCE_SECONDS = 5

# absent: no live process has a context on the GPU. uncontrolled: one has, and its marks fail or
# the gate cannot be written. damaged: `activity` is not a file that a hook would have made.
HookControl = Literal["absent", "controlled", "uncontrolled", "damaged"]


@dataclass(frozen=True)
class TimeTenant:
    """One container. Links are followed in `root`, and never in the two paths relative to it."""

    key: str
    gpus: tuple[str, ...]
    root: Path
    activity: str
    gate: str
    percent: float
    limit_percent: float | None = None
    compute_class: str = "normal"
    # It is never held. That is always so with several GPUs.
    measure_only: bool = False


@dataclass(frozen=True)
class TimeAccount:
    """One container on one GPU, since this arbiter process first heard of it.

    Use is known only while it is watched, which it is not while it is alone and uncapped.
    """

    key: str
    gpu: str
    control: HookControl
    launches: int
    used_seconds: float
    waited_seconds: float
    watched_seconds: float


class Arbiter:
    """Calls block for about a millisecond, and are for one thread at a time.

    Each starts the program if it is not running. It ends with this process, and opens every gate.
    """

    def __init__(
        self, queue_target_ms: float = DEFAULT_QUEUE_TARGET_MS, program: Path | None = None
    ) -> None:
        program = program or library_path(ARBITER_NAME)
        self._command = [str(program), str(round(queue_target_ms * 1000))]
        self._process: subprocess.Popen[bytes] | None = None
        self._tenants = "apply\n"

    def __enter__(self) -> "Arbiter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def set_tenants(self, tenants: Iterable[TimeTenant]) -> None:
        """Replaces them all. One that stays keeps its turn and its account. A refusal keeps all."""
        lines = [_format_tenant(tenant, gpu) for tenant in tenants for gpu in tenant.gpus]
        before, self._tenants = self._tenants, "".join(lines) + "apply\n"
        if refusal := self._ask(self._tenants):
            self._tenants = before
            raise GpushareError(f"the arbiter {refusal[0]}")

    def report(self) -> list[TimeAccount]:
        return [_parse_account(line) for line in self._ask("report\n")]

    def close(self) -> None:
        if self._process is None:
            return
        process, self._process = self._process, None
        with process:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()

    def _ask(self, order: str) -> list[str]:
        try:
            if self._process is None or self._process.poll() is not None:
                self.close()
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
                )
                if order != self._tenants:
                    _exchange(self._process, self._tenants)
            return _exchange(self._process, order)
        except OSError as error:
            self.close()
            raise GpushareError(f"the arbiter failed: {error}") from error


def _exchange(process: "subprocess.Popen[bytes]", order: str) -> list[str]:
    """A stopped arbiter must not hang its caller, so neither direction blocks."""
    assert process.stdin and process.stdout
    orders, answers = process.stdin.fileno(), process.stdout.fileno()
    os.set_blocking(orders, False)
    poller = select.poll()
    poller.register(orders, select.POLLOUT)
    poller.register(answers, select.POLLIN)
    unsent, answer = order.encode(), b"\n"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not answer.endswith(b"\nend\n"):
        ready = dict(poller.poll(max(0, deadline - time.monotonic()) * 1000))
        if not ready:
            raise TimeoutError(f"no answer in {_PATIENCE_SECONDS} seconds")
        if answers in ready:
            if not (part := os.read(answers, 1 << 16)):
                raise OSError(f"it ended with status {process.wait()}")
            answer += part
        elif not (unsent := unsent[os.write(orders, unsent) :]):
            poller.unregister(orders)
    return answer.decode().splitlines()[1:-1]


def _format_tenant(tenant: TimeTenant, gpu: str) -> str:
    if tenant.measure_only or len(tenant.gpus) > 1:
        role = "measured"
    elif tenant.compute_class == "critical":
        role = "critical"
    else:
        role = "normal"
    weight = max(round(tenant.percent * 100), 1)
    limit = 100 if tenant.limit_percent is None else tenant.limit_percent
    words = [tenant.key, gpu, str(tenant.root), tenant.activity, tenant.gate]
    quoted = " ".join(quote(os.fsencode(word)) for word in words)
    return f"tenant {quoted} {role} {weight} {round(limit * 100)}\n"


def _parse_account(line: str) -> TimeAccount:
    key, gpu, control, launches, *microseconds = line.split(" ")
    used, waited, watched = (int(number) / 1e6 for number in microseconds)
    return TimeAccount(
        unquote(key), gpu, cast(HookControl, control), int(launches), used, waited, watched
    )
