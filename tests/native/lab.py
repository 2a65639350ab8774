"""One container's worth of processes on a simulated machine, and readings of both accounts."""

import contextlib
import os
import time
from pathlib import Path

from gpushare.hook.account import FILE_NAME, read_account
from gpushare.hook.files import EVERY_GPU, format_limits
from gpushare.hook.run import hooked_environment
from gpushare.sandbox.hardware import Machine, SimDriver, SimGpu
from tests.native.builds import Builds
from tests.native.puppet import GI, MI, Puppet

LIMIT = GI


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def limited(library: Path, folder: Path, limit_mib=LIMIT // MI, **variables) -> dict[str, str]:
    """The environment that `gpushare run` gives, with no context overhead."""
    limits = format_limits({EVERY_GPU: limit_mib}, 0)
    base = {name: str(value) for name, value in variables.items()}
    return hooked_environment(base, library, limits, folder / FILE_NAME)


class Lab(contextlib.ExitStack):
    """Two GPUs of 16Gi whose driver rounds nothing, and a limit of 1Gi on each."""

    def __init__(self, folder: Path, builds: Builds, kind: str):
        super().__init__()
        self.folder, self.builds, self.kind = folder, builds, kind
        gpus = [SimGpu(16 * GI)] * 2
        self.machine = Machine.create(folder / "machine", gpus, driver=SimDriver.exact())
        self.uuids = [gpu.uuid for gpu in self.machine.gpus]
        self.limits = format_limits({EVERY_GPU: LIMIT // MI}, 0)
        self.account_file = folder / "account" / FILE_NAME
        self.account_file.parent.mkdir()
        self.account_folder = os.open(self.account_file.parent, os.O_DIRECTORY)
        self.callback(os.close, self.account_folder)

    def charge_for_contexts(self, overhead: int):
        """The hook and the driver agree on what one costs."""
        self.limits = format_limits({EVERY_GPU: LIMIT // MI}, overhead // MI)
        self.machine.set_driver(SimDriver.exact(overhead))

    def launch(self, command, environment) -> Puppet:
        puppet = Puppet(command, environment)
        self.callback(puppet.finish)
        return puppet

    def start(self, route="dlsym", device=0, hooked=True, **variables) -> Puppet:
        """With a current context on `device`, unless that is None."""
        environment = self.machine.env() | variables
        if hooked:
            hook = self.builds.hook(self.kind)
            environment = hooked_environment(environment, hook, self.limits, self.account_file)
        puppet = self.launch([self.builds.puppet(self.kind), route], environment)
        if device is not None:
            puppet.open_context(device)
        return puppet

    def account(self, gpu=0):
        return read_account(self.account_folder).get(self.uuids[gpu])

    def charged(self, gpu=0) -> int:
        account = self.account(gpu)
        return account.charged if account else 0

    def agreed(self, gpu=0) -> int:
        """What is in use, which must be the same to the hook and to the driver."""
        assert self.charged(gpu) == self.machine.used_bytes(gpu)
        return self.charged(gpu)
