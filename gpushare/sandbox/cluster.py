"""Brings the machine's one sandbox up and down."""

import fcntl
import json
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gpushare.sandbox import chart, containerd, host, images, node, sources, tools
from gpushare.sandbox.commands import SandboxError, step
from gpushare.sandbox.control_plane import ControlPlane
from gpushare.sandbox.hardware import Machine, SimGpu, SimNic
from gpushare.sandbox.image_store import ImageStore
from gpushare.sandbox.namespaces import Namespaces
from gpushare.sandbox.services import wait_on

STATE = Path("/var/lib/gpushare-sandbox")
CONTEXT = "gpushare-sandbox"
SERVICES = (
    "kubelet",
    "containerd",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
)

_LOCK = Path("/run/gpushare-sandbox.lock")
_INIT_RECORD = STATE / "init"
_IMAGES_RECORD = STATE / "images.json"
_HARDWARE = STATE / "hardware"
_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Sandbox(ControlPlane):
    """The control plane, with controllers, a node, simulated hardware and the chart."""

    def __init__(self, namespaces: Namespaces) -> None:
        super().__init__(namespaces, STATE)

    @property
    def machine(self) -> Machine:
        return Machine(_HARDWARE)


def prepare() -> dict[str, str]:
    """Installs and builds whatever ``up`` would, and returns the images' tags in the store."""
    host.prepare()
    tools.kubernetes("kubelet")
    tools.etcd()
    tools.helm()
    sources.refresh_simulated_driver()
    in_use = {}
    with suppress(FileNotFoundError, ValueError):
        in_use = json.loads(_IMAGES_RECORD.read_text())
    return images.ensure(in_use.values())


def up(gpus: Sequence[SimGpu], nics: Sequence[SimNic], *, install_chart: bool = True) -> Sandbox:
    """The sandbox ends with this process, unless its namespaces are then detached."""
    host.require_root()
    with _exclusively():
        if Namespaces.load(_INIT_RECORD):
            raise SandboxError("a sandbox is already up; end it with `gpushare sandbox down`")
        _remove_remains()
        tags = prepare()
        sandbox = Sandbox(Namespaces.create())
        try:
            STATE.mkdir(parents=True)
            sandbox.namespaces.save(_INIT_RECORD)
            _IMAGES_RECORD.write_text(json.dumps(tags))
            machine = Machine.create(_HARDWARE, gpus, nics)
            with step(f"Starting Kubernetes {tools.kubernetes_version()}"):
                _start_kubernetes(sandbox, machine, tags)
            if install_chart:
                with step("Installing the chart"):
                    chart.install(sandbox, machine.sysfs)
                with step("Waiting for a GPU pod to run"):
                    chart.wait_until_serving(sandbox.api)
        except BaseException:
            sandbox.api.close()
            _destroy(sandbox.namespaces)
            raise
    return sandbox


def attach() -> Sandbox:
    host.require_root()
    if not (namespaces := Namespaces.load(_INIT_RECORD)):
        raise SandboxError("no sandbox is up; start one with `gpushare sandbox up`")
    return Sandbox(namespaces)


def down() -> bool:
    """Returns whether one was up. Also clears what a killed one left."""
    host.require_root()
    with _exclusively():
        namespaces = Namespaces.load(_INIT_RECORD)
        _destroy(namespaces)
    return namespaces is not None


def _start_kubernetes(sandbox: Sandbox, machine: Machine, tags: dict[str, str]) -> None:
    namespaces, api = sandbox.namespaces, sandbox.api
    containerd_root = STATE / "containerd"
    node.isolate(namespaces, containerd_root)
    authority = sandbox.start(CONTEXT, node.ADDRESS)

    _install_hardware(namespaces)
    ImageStore().link_into(namespaces.path(containerd_root))
    node.start_containerd(sandbox, containerd_root, machine, images.PAUSE)
    for image, tag in tags.items():
        containerd.ctr(namespaces, ["images", "tag", tag, images.full_name(image)])

    sandbox.wait_until_ready()
    node.start_kubelet(sandbox, authority)
    _start_controllers(sandbox)
    sandbox.start_scheduler()
    node.start_proxy(sandbox)
    api.create(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": node.RUNTIME_CLASS},
            "handler": node.RUNTIME_CLASS,
        }
    )

    def takes_pods() -> bool:
        found = api.find("Node", node.NAME)
        untainted = found is not None and not found["spec"].get("taints")
        return untainted and api.find("ServiceAccount", "default", "default") is not None

    wait_on([sandbox.service(name) for name in SERVICES], takes_pods, "the node to be ready")


def _install_hardware(namespaces: Namespaces) -> None:
    package_parent = Path(__file__).parents[2]
    program = (
        f"import sys, pathlib; sys.path.insert(0, {str(package_parent)!r}); "
        "from gpushare.sandbox.hardware import Machine; "
        f"Machine(pathlib.Path({str(_HARDWARE)!r})).install()"
    )
    namespaces.run([sys.executable, "-c", program])


def _start_controllers(sandbox: Sandbox) -> None:
    sandbox.service("kube-controller-manager").start(
        [
            tools.kubernetes("kube-controller-manager"),
            f"--kubeconfig={sandbox.kubeconfig}",
            f"--root-ca-file={sandbox.pki}/ca.crt",
            f"--service-account-private-key-file={sandbox.pki}/service-accounts.key",
            "--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins",
            "--leader-elect=false",
            "--secure-port=0",
            "--node-monitor-period=1s",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]
    )


def _destroy(namespaces: Namespaces | None) -> None:
    """A second Ctrl-C is held back until this is done."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    try:
        if namespaces:
            namespaces.destroy()
        _remove_remains()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _remove_remains() -> None:
    if STATE.exists():
        node.remove_cgroups()
        shutil.rmtree(STATE)


@contextmanager
def _exclusively() -> Iterator[None]:
    with _LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError("another process is bringing a sandbox up or down") from None
        yield
