"""What a check or a fact works with: processes with and without the hook, and ways to read them."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpushare.hook.account import FILE_NAME, read_account
from gpushare.hook.files import EVERY_GPU, LIBRARY_NAME, format_limits, library_path
from gpushare.hook.run import hooked_environment
from gpushare.model.errors import UnreadableError
from gpushare.model.sizes import MIB
from gpushare.verify.card import GpuIdentity, NvmlView
from gpushare.verify.child import Child
from gpushare.verify.errors import ProbeError, UnavailableError

# Never taken, so that whoever else uses the card does not run out because of us.
LEFT_FREE = 512 * MIB
# Importing a framework from a cold disk takes far longer than any call to the driver.
_FRAMEWORK_TIMEOUTS = 4


def mib(size: int) -> str:
    return f"{round(size / MIB)}Mi"


@dataclass(frozen=True)
class SharedLimit:
    """A limit and its account, which all processes that start in it share."""

    limit: int
    folder: Path
    uuid: str
    library: str = LIBRARY_NAME

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        limits = format_limits({EVERY_GPU: self.limit // MIB}, None)
        return hooked_environment(base, library_path(self.library), limits, self.folder / FILE_NAME)

    def charged(self) -> int:
        """As the agent reads it."""
        folder = os.open(self.folder, os.O_DIRECTORY)
        try:
            account = read_account(folder).get(self.uuid)
        except UnreadableError as error:
            raise ProbeError(str(error)) from None
        finally:
            os.close(folder)
        return account.charged + account.correction if account else 0


@dataclass(frozen=True)
class Meter:
    """What one process holds by NVML's list or, if that does not show it, by the whole card."""

    nvml: NvmlView
    pid: int | None
    card_used_before: int

    @property
    def exact(self) -> bool:
        """Otherwise others' work on the card is in the figure."""
        return self.pid is not None

    def read(self) -> int:
        if self.pid is None:
            return int(self.nvml.memory().used) - self.card_used_before
        return self.nvml.processes().get(self.pid, 0)


class Bench:
    def __init__(self, gpu: GpuIdentity, timeout: float, python: str) -> None:
        self.gpu, self.timeout, self.python = gpu, timeout, python
        # The greater of what a context takes and what it is charged. A guess until measured.
        self.context_bytes = 1024 * MIB
        self.children: list[Child] = []
        self._environment = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu.uuid}
        self._cleanup = contextlib.ExitStack()
        self._nvml: NvmlView | None = None

    @property
    def nvml(self) -> NvmlView:
        if self._nvml is None or self._nvml.child.stopped:
            self.close()
            with contextlib.ExitStack() as on_failure:
                child = Child(self._environment, self.timeout)
                on_failure.callback(child.close)
                self._nvml = NvmlView(child, self.gpu.uuid)
                on_failure.pop_all()
        return self._nvml

    def close(self) -> None:
        if self._nvml:
            self._nvml.child.close()

    @contextlib.contextmanager
    def probe(self) -> Iterator[None]:
        """The children and containers that are made inside end with it."""
        self.children = []
        with self._cleanup:
            yield

    def require_free(self, beyond_contexts: int, contexts: int = 1) -> None:
        if contexts > 1 and self.gpu.exclusive:
            raise UnavailableError("the card's compute mode allows one context")
        needed = contexts * self.context_bytes + beyond_contexts + LEFT_FREE
        if (free := self.nvml.memory().free) < needed:
            raise UnavailableError(f"it needs {mib(needed)} free, and the card has {mib(free)}")

    def container(self, room: int, contexts: int = 1) -> SharedLimit:
        self.require_free(room, contexts)
        limit = (contexts * self.context_bytes + room) // MIB * MIB
        return SharedLimit(limit, self.folder(), self.gpu.uuid)

    def folder(self) -> Path:
        """In memory, as the driver cannot pin the pages of a file on disk."""
        folder = tempfile.TemporaryDirectory(prefix="gpushare-verify-", dir="/dev/shm")
        return Path(self._cleanup.enter_context(folder))

    def start(
        self, container: SharedLimit | None = None, framework: Mapping[str, str] | None = None
    ) -> Child:
        """`framework` holds its variables, and gives the child the installed packages."""
        environment = {**self._environment, **(framework or {})}
        if container:
            environment = container.environment(environment)
        if framework is None:
            child = Child(environment, self.timeout)
        else:
            try:
                child = Child(environment, _FRAMEWORK_TIMEOUTS * self.timeout, self.python)
            except OSError as error:
                raise UnavailableError(f"cannot run {self.python}: {error.strerror}") from None
        self._cleanup.callback(child.close)
        self.children.append(child)
        return child

    def start_metered(self, container: SharedLimit | None = None) -> tuple[Child, Meter]:
        """A child with a context."""
        if container is None:
            self.require_free(512 * MIB)
        card_used = self.nvml.memory().used
        child = self.start(container)
        return child, self.meter(child, card_used)

    def meter(self, child: Child, card_used_before: int) -> Meter:
        open_context(child)
        return Meter(self.nvml, self.nvml.find(child), card_used_before)


def open_context(child: Child) -> None:
    child.cuInit(0)
    child.cuCtxSetCurrent(child.cuDevicePrimaryCtxRetain(0))


def seconds_until(condition: Callable[[], bool], most_seconds: float) -> float | None:
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > most_seconds:
            return None
        time.sleep(0.02)
    return round(time.monotonic() - started, 3)
