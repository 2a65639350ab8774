"""The sandbox's one node: its private mounts and network, containerd, kubelet and kube-proxy."""

import json
import os
from pathlib import Path
from typing import Any

from gpushare.sandbox import containerd, host, tools
from gpushare.sandbox.commands import poll
from gpushare.sandbox.control_plane import ControlPlane
from gpushare.sandbox.hardware import Machine
from gpushare.sandbox.namespaces import Namespaces
from gpushare.sandbox.pki import Authority

NAME = "sandbox"
ADDRESS = "10.244.0.1"
RUNTIME_CLASS = "nvidia"
_CGROUP = "k8s.io"  # Where containerd puts containers when the kubelet names no parent.
_POD_RANGE = "10.244.0.0/22"
_BRIDGE = "cni0"
_CGROUP_MOUNT = Path("/sys/fs/cgroup")

_PRIVATE_FOLDERS = [
    "/run",
    "/var/lib/kubelet",
    "/var/lib/cni",
    "/var/log/pods",
    "/var/log/containers",
]

# The kubelet would set these for the whole machine. It is shown plain files instead.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def isolate(namespaces: Namespaces, containerd_root: Path) -> None:
    lines = [f"echo {NAME} > /proc/sys/kernel/hostname"]
    for folder in (*_PRIVATE_FOLDERS, containerd_root):
        lines.append(f"mkdir -p {folder}; mount -t tmpfs -o mode=755 --make-rshared none {folder}")
    for name, value in _KUBELET_SYSCTLS.items():
        file = f"/run/sysctl-{name.replace('/', '-')}"
        lines.append(f"echo {value} > {file}; mount --bind {file} /proc/sys/{name}")
    lines += [
        # A bridge otherwise takes the address of a port, and changes it as pods come and go.
        f"ip link add {_BRIDGE} address 02:00:00:00:00:01 type bridge",
        f"ip address add {ADDRESS}/{_POD_RANGE.partition('/')[2]} dev {_BRIDGE}",
        f"ip link set {_BRIDGE} up",
        f"ip route add default dev {_BRIDGE}",
    ]
    namespaces.run(["sh", "-e"], stdin="\n".join(lines))


def start_containerd(plane: ControlPlane, root: Path, machine: Machine, pause_image: str) -> None:
    network = {
        "type": "bridge",
        "bridge": _BRIDGE,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "ranges": [[{"subnet": _POD_RANGE, "gateway": ADDRESS}]]},
    }
    networks = plane.folder / "cni"
    networks.mkdir()
    (networks / "pods.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [network]})
    )
    cri = f'plugins."{containerd.CRI_PLUGIN}"'
    settings = f"""
        [{cri}]
        sandbox_image = "{pause_image}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        enable_cdi = true
        cdi_spec_dirs = ["/var/run/cdi", "{machine.cdi_folder}"]
        [{cri}.cni]
        bin_dir = "{host.CNI_FOLDER}"
        conf_dir = "{networks}"
        [{cri}.containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        [{cri}.containerd.runtimes.{RUNTIME_CLASS}]
        runtime_type = "io.containerd.runc.v2"
        options.BinaryName = "{machine.runtime_binary}"
    """
    containerd.start(plane.namespaces, plane.folder, root, settings)


def start_kubelet(plane: ControlPlane, authority: Authority) -> None:
    authority.issue("kubelet", f"system:node:{NAME}", "system:nodes", addresses=[ADDRESS])
    kubeconfig = plane.pki / "kubelet.kubeconfig"
    authority.write_kubeconfig(kubeconfig, "kubelet", plane.server, NAME)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": f"{plane.pki}/ca.crt"}},
        "tlsCertFile": f"{plane.pki}/kubelet.crt",
        "tlsPrivateKeyFile": f"{plane.pki}/kubelet.key",
        "containerRuntimeEndpoint": f"unix://{containerd.SOCKET}",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "protectKernelDefaults": True,
        "resolvConf": "",
        # Nothing answers there, so a look-up fails at once, and pods draw no warning.
        "clusterDNS": [ADDRESS],
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "maxPods": 250,
        "nodeStatusUpdateFrequency": "2s",
    }
    flags = [f"--kubeconfig={kubeconfig}", f"--node-ip={ADDRESS}"]
    _start(plane, "kubelet", config, flags)


def start_proxy(plane: ControlPlane) -> None:
    config: dict[str, Any] = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "mode": "nftables",
        # Replies between pods then come back through the node, without br_netfilter.
        "nftables": {"masqueradeAll": True},
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    if tools.kubernetes_version().startswith("1.30."):
        config["featureGates"] = {"NFTablesProxyMode": True}
    _start(plane, "kube-proxy", config, [])


def remove_cgroups() -> None:
    """Containers' cgroups outlast their processes. One still in use is another containerd's."""

    def removed() -> bool:
        done = True
        for top in [_CGROUP_MOUNT / _CGROUP, *_CGROUP_MOUNT.glob(f"*/{_CGROUP}")]:
            for folder, _, _ in os.walk(top, topdown=False):
                try:
                    os.rmdir(folder)
                except OSError:
                    # The kernel may need a moment to let go of an empty one.
                    done &= not os.path.exists(folder) or _holds_processes(Path(folder))
        return done

    poll(removed, f"the cgroups under {_CGROUP} to go", timeout=30)


def _holds_processes(cgroup: Path) -> bool:
    return any(members.read_text() for members in cgroup.rglob("cgroup.procs"))


def _start(plane: ControlPlane, name: str, config: dict[str, Any], flags: list[str]) -> None:
    file = plane.folder / f"{name}.json"
    file.write_text(json.dumps(config, indent=1))
    plane.service(name).start([tools.kubernetes(name), f"--config={file}", *flags])
