"""Runs other programs, shows progress, and turns their failures into errors that say why."""

import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from gpushare.model.errors import GpushareError

T = TypeVar("T")
Command = Sequence[str | Path]

_HEARTBEAT_SECONDS = 20


class SandboxError(GpushareError):
    """The sandbox cannot be started, or is not there."""


def run(command: Command, *, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Returns what the command printed. If it fails, the error ends with its last lines."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, env=env, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise SandboxError(
            f"exit status {done.returncode} from {shlex.join(words)}\n"
            + last_lines(done.stdout + done.stderr)
        )
    return done.stdout


def contained(command: Command) -> Command:
    """The command, wrapped so that neither its children nor its mounts can outlive this process."""
    wrapper = "setpriv --pdeathsig KILL unshare --mount --pid --fork --mount-proc --kill-child"
    return [*wrapper.split(), *command]


def last_lines(text: str, count: int = 25) -> str:
    return "\n".join(f"  {line[:400]}" for line in text.strip().splitlines()[-count:])


def poll(probe: Callable[[], T | None], what: str, timeout: float, interval: float = 0.1) -> T:
    """Returns the first true result of ``probe``."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:g} seconds for {what}")
        time.sleep(interval)
    return result


@contextmanager
def step(title: str) -> Iterator[None]:
    """Says on standard error what is being done, and keeps saying so while it is slow."""
    started = time.monotonic()
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(_HEARTBEAT_SECONDS):
            print(f"    still at it, {time.monotonic() - started:.0f} s", file=sys.stderr)

    print(f"--> {title}", file=sys.stderr, flush=True)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    print(f"    done in {time.monotonic() - started:.1f} s", file=sys.stderr, flush=True)
