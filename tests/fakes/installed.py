"""Fills the fake API server as a cluster with gpushare would be filled. Sizes are in Gi."""

from datetime import UTC, datetime, timedelta

from gpushare.kube.feed import QUOTAS
from gpushare.kube.survey import ADMISSION, CATALOGUE
from gpushare.model import names
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant, NicGrant
from gpushare.model.inventory import Gpu, Inventory, Nic
from gpushare.model.request import ContainerRequest, Request

GI = 1024
SYSTEM = "/api/v1/namespaces/gpushare"
SECRET = "hunter2-in-a-pod's-environment"
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class InstalledCluster:
    """``api`` is an ``HttpApi``. A pod is NAMESPACE/NAME, and a card NODE/INDEX."""

    def __init__(self, api):
        self.api = api
        self._gpus, self._namespaces = {}, set()
        hooks = [{"clientConfig": {"service": {"namespace": "gpushare"}}}]
        webhook = {"metadata": {"name": "gpushare"}, "webhooks": hooks}
        api.create(f"{ADMISSION}/mutatingwebhookconfigurations", webhook)
        data = {"installation.json": '{"version": 1}'}
        api.create(f"{SYSTEM}/configmaps", {"metadata": {"name": CATALOGUE}, "data": data})

    def node(self, name, *sizes, model="Tesla T4", faults=None, nics=(), labels=None, **spec):
        gpus = [
            Gpu(f"GPU-{name}-{i}", i, model, int(gi * GI), unavailable=(faults or {}).get(i))
            for i, gi in enumerate(sizes)
        ]
        self._gpus |= {f"{name}/{gpu.index}": gpu for gpu in gpus}
        ports = tuple(Nic(f"mlx5_{i}", gbps, "InfiniBand") for i, gbps in enumerate(nics))
        annotations = {names.INVENTORY: Inventory(tuple(gpus), ports).to_json()}
        room = {"cpu": "96", "memory": "1Ti", names.GPU_MEMORY_BLOCKS: "2528"}
        metadata = {"name": name, "annotations": annotations, "labels": labels or {}}
        status = {"allocatable": room, "capacity": room}
        self.api.create("/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status})
        self.agent(name)
        for gpu in gpus:
            self.report(name, "gpu_memory_capacity_bytes", 1, gpu=gpu.uuid, index=gpu.index)

    def agent(self, node):
        labels = {"app.kubernetes.io/name": "gpushare", names.COMPONENT_LABEL: "agent"}
        metadata = {"name": f"agent-{node}", "labels": labels}
        spec = {"nodeName": node, "containers": []}
        self.api.create(f"{SYSTEM}/pods", {"metadata": metadata, "spec": spec})
        self.api.patch(f"{SYSTEM}/pods/agent-{node}/status", {"status": _READY})
        self.api.metrics[f"agent-{node}"] = ""

    def report(self, node, metric, value, **labels):
        text = ",".join(f'{key}="{label}"' for key, label in {"node": node, **labels}.items())
        self.api.metrics[f"agent-{node}"] += f"gpushare_{metric}{{{text}}} {value}\n"

    def quota(self, name, *namespaces, **spec):
        spec["namespaces"] = namespaces
        self.api.create(QUOTAS, {"metadata": {"name": name}, "spec": spec})

    def ask(self, pod, gi, count=1, models=(), gbps=0, waited=0, **spec):
        namespace, name = pod.split("/")
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            self.api.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        asked = ContainerRequest("main", "app", count, int(gi * GI), None, models, gbps)
        metadata = {"name": name, "annotations": {names.REQUEST: Request((asked,)).to_json()}}
        container = {"name": "main", "image": "any", "env": [{"name": "TOKEN", "value": SECRET}]}
        spec |= {"schedulerName": names.SCHEDULER, "containers": [container]}
        pods = f"/api/v1/namespaces/{namespace}/pods"
        self.api.create(pods, {"metadata": metadata, "spec": spec})
        if waited:
            created = f"{datetime.now(UTC) - timedelta(seconds=waited):%Y-%m-%dT%H:%M:%SZ}"
            self.api.patch(f"{pods}/{name}", {"metadata": {"creationTimestamp": created}})

    def bind(self, pod, gi, *cards, used=None, gbps=0, hours=0, compute=None, **metrics):
        """``used`` is for each card. Further keywords are more of a container's metrics."""
        (namespace, name), node = pod.split("/"), cards[0].partition("/")[0]
        gpus = [self._gpus[card] for card in cards]
        grants = tuple(GpuGrant(gpu.uuid, gpu.model, int(gi * GI)) for gpu in gpus)
        nics = (NicGrant("mlx5_0", gbps),) if gbps else ()
        time = datetime.now(UTC) - timedelta(hours=hours)
        granted = ContainerGrant("main", gpus=grants, nics=nics, compute=compute)
        annotations = Grant(time, (granted,)).annotations()
        binding = {"metadata": {"annotations": annotations}, "target": {"name": node}}
        self.api.create(f"{path_of(pod)}/binding", binding)
        self.api.patch(f"{path_of(pod)}/status", {"status": _READY})
        at = {"namespace": namespace, "pod": name, "container": "main"}
        if (idle := metrics.pop("gpu_idle_seconds", None)) is not None:
            self.report(node, "container_gpu_idle_seconds", idle, **at)
        metrics["gpu_memory_granted_bytes"] = int(gi * 2**30)
        if used is not None:
            metrics["gpu_memory_used_bytes"] = int(used * 2**30)
        for gpu in gpus:
            for metric, value in metrics.items():
                self.report(node, f"container_{metric}", value, **at, gpu=gpu.uuid)

    def run(self, pod, gi, *cards, **facts):
        self.ask(pod, gi, len(cards), gbps=facts.get("gbps", 0))
        self.bind(pod, gi, *cards, **facts)


def path_of(pod):
    return "/api/v1/namespaces/{}/pods/{}".format(*pod.split("/"))
