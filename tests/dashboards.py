"""Runs ``gpushare dashboard`` as a process. This works on any system."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "gpushare", "dashboard"]


class RunningDashboard(NamedTuple):
    process: subprocess.Popen
    address: str

    @property
    def origin(self):
        return self.address.partition("/#")[0]

    @property
    def key(self):
        return self.address.partition("#key=")[2]


def write_kubeconfig(folder, token="kubeconfig-token", **servers):
    """The first context is current."""
    config = {
        "current-context": next(iter(servers)),
        "clusters": [{"name": name, "cluster": {"server": url}} for name, url in servers.items()],
        "users": [{"name": "ada", "user": {"token": token}}],
        "contexts": [{"name": n, "context": {"cluster": n, "user": "ada"}} for n in servers],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@contextmanager
def dashboard(kubeconfig, flags=("--port=0", "--no-browser"), **env):
    command = [*COMMAND, f"--kubeconfig={kubeconfig}", *flags]
    env = os.environ | {"NO_PROXY": "*", "no_proxy": "*"} | env
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, "the dashboard printed no address"
            yield RunningDashboard(process, address)
        finally:
            process.terminate()
