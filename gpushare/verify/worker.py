"""A child process that makes the calls which it is sent. Only workers load NVIDIA's libraries."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from gpushare.verify import frameworks, launching
from gpushare.verify.api import SIGNATURES
from gpushare.verify.calls import call, look_up
from gpushare.verify.errors import ProbeError, UnavailableError

_CLONE_NEWUSER, _CLONE_NEWPID = 0x10000000, 0x20000000
_FORKED_CHILD_SECONDS = 30


def serve(descriptor: int) -> None:
    parent = Connection(descriptor)
    while True:
        try:
            name, arguments = parent.recv()
        except EOFError:
            os._exit(0)
        started = time.perf_counter()
        try:
            answer = call(name, arguments) if name in SIGNATURES else _ACTIONS[name](*arguments)
        except ProbeError as error:
            answer = error
        except Exception as error:
            answer = ProbeError(f"{type(error).__name__}: {error}")
        parent.send((answer, time.perf_counter() - started))


def fork_idle_child() -> None:
    """Like a data loader's worker, it keeps the driver's files open and never uses them."""
    if os.fork() == 0:
        time.sleep(_FORKED_CHILD_SECONDS)
        os._exit(0)


def enter_pid_namespace() -> int:
    """A child answers from now on. Returns its ID, as it sees it."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWPID) and libc.unshare(_CLONE_NEWUSER | _CLONE_NEWPID):
        raise UnavailableError(f"cannot make a PID namespace: {os.strerror(ctypes.get_errno())}")
    if child := os.fork():
        os.waitpid(child, 0)
        os._exit(0)
    return os.getpid()


def output_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise ProbeError(f"{command[0]} exited with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout


_FUNCTIONS: list[Callable[..., Any]] = [
    look_up,
    fork_idle_child,
    enter_pid_namespace,
    output_of,
    frameworks.start_framework,
    frameworks.framework_step,
    launching.time_marks,
    launching.count_kernels,
]
_ACTIONS = {function.__name__: function for function in _FUNCTIONS}
