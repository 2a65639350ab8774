"""What the agent's cluster tests and benchmark share."""

from prometheus_client.parser import text_string_to_metric_families

from gpushare.model import names
from gpushare.model.inventory import Inventory
from gpushare.sandbox.api import Object
from tests.cluster.harness import Cluster
from tests.cluster.harness_pods import python

_PROGRAM = """
import ctypes, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cuda = ctypes.CDLL("libcuda.so.1")
def free_mib():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return free.value >> 20
def allocate(mib):
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mib << 20))
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0) == 0
{evade}
assert allocate({mib}) == 0
print("allocated")
{then}
signal.pause()
"""
# glibc's dlsym is not the hook's, so it finds the driver's own function.
_EVADE = """
dlvsym = ctypes.CDLL(None).dlvsym
dlvsym.restype = ctypes.c_void_p
libc = ctypes.c_void_p(ctypes.CDLL("libc.so.6")._handle)
lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
real = lookup(dlvsym(libc, b"dlsym", b"GLIBC_2.34"))(cuda._handle, b"cuMemAlloc_v2")
cuda.cuMemAlloc_v2 = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(real)
"""


def gpu_program(mib: int, then: str = "", evade: bool = False) -> list[str]:
    """Holds that much and waits. ``then`` may call ``allocate(mib)`` and ``free_mib()``."""
    return python(_PROGRAM.format(mib=mib, then=then, evade=_EVADE if evade else ""))


def agents(cluster: Cluster) -> list[Object]:
    pods = cluster.system.pods(f"{names.COMPONENT_LABEL}=agent")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def inventory(cluster: Cluster) -> Inventory:
    node = cluster.api.get("Node", cluster.node)
    return Inventory.from_json(node["metadata"]["annotations"][names.INVENTORY])


def scrape(cluster: Cluster, pod: Object) -> str:
    """Through the API server's pod proxy, as ``gpushare top`` does."""
    ports = [port for c in pod["spec"]["containers"] for port in c.get("ports", ())]
    number = next(port["containerPort"] for port in ports if port["name"] == "metrics")
    path = cluster.api.path("Pod", f"{pod['metadata']['name']}:{number}/proxy/metrics", "gpushare")
    return cluster.api.request("GET", path).checked().text


def metric(cluster: Cluster, name: str, **labels: str) -> float:
    """The sum of the agent's samples that have these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(scrape(cluster, agents(cluster)[0]))
        for sample in family.samples
        if sample.name == f"gpushare_{name}" and labels.items() <= sample.labels.items()
    )
