from dataclasses import replace

import pytest

from gpushare.inspect.doctor import examine
from gpushare.model import names
from gpushare.model.installation import Installation
from gpushare.model.inventory import Gpu, Inventory, Nic
from tests.unit.inspect.test_doctor import SOUND, machine

SLICE = {"spec": {"nodeName": "a"}}


def advice(
    present, *, cdi=True, nics=False, kubelet="v1.34.3-eks", runtime="containerd://2.1.4", **more
):
    node = machine()
    inventory = Inventory(
        (Gpu("GPU-0", 0, "T4", 16384),),
        (Nic("mlx5_0", 200),) if nics else (),
        cdi_kind="runtime.nvidia.com/gpu" if cdi else None,
    )
    node["metadata"]["annotations"][names.INVENTORY] = inventory.to_json()
    node["status"]["nodeInfo"] = {"kubeletVersion": kubelet, "containerRuntimeVersion": runtime}
    fields = {"dra_api": {"kind": "APIResourceList"}, "resource_slices": [SLICE]} | more
    installation = Installation(device_handover=present)
    found = examine(replace(SOUND, installation=installation, nodes=[node], **fields))
    return [each for each in found if each.check in ("handover", "tickets")]


@pytest.mark.parametrize(
    ("cluster", "best"),
    [
        ({}, "runtime"),
        ({"nics": True}, "dra"),
        ({"cdi": False}, "dra"),
        ({"cdi": False, "runtime": "cri-o://1.34.0"}, "dra"),
        ({"nics": True, "dra_api": None}, "runtime"),
        ({"nics": True, "kubelet": "v1.33.9"}, "runtime"),
        ({"nics": True, "runtime": "containerd://1.6.20~ds1"}, "runtime"),
        ({"cdi": False, "dra_api": None}, None),
    ],
)
def test_doctor_advises_the_cheapest_handover_whose_pods_outlive_a_reboot(cluster, best):
    found = advice("envvar", **cluster)
    assert [each.result for each in found] == ["ok"] * 3
    advised = [each.message.split()[0] for each in found if "best choice" in each.message]
    assert advised == ([best] if best else [])


@pytest.mark.parametrize(
    ("present", "advised"), [("volume-mounts", ["dra"]), ("cdi", [])], ids=["mounts", "NRI"]
)
def test_where_the_variable_may_give_no_gpu_runtime_is_not_advised(present, advised):
    _, *others = (each.message for each in advice(present))
    assert [message.split()[0] for message in others if "best choice" in message] == advised
    (runtime,) = (message for message in others if message.startswith("runtime"))
    assert "if NVIDIA's runtime starts pods and reads NVIDIA_VISIBLE_DEVICES" in runtime


def test_it_names_what_it_cannot_see_and_what_runtime_leaves_out():
    in_use, other = advice("runtime", nics=True, runtime="containerd://1.7.24")
    assert in_use.message.endswith("but not those with RDMA")
    assert "if containerd 1.7 has enable_cdi set" in other.message


@pytest.mark.parametrize(
    ("present", "cluster", "words"),
    [
        ("runtime", {"cdi": False}, "on a, NVIDIA's toolkit is in legacy mode"),
        ("dra", {"kubelet": "v1.9.0"}, "deviceHandover to runtime"),
        ("dra", {"resource_slices": []}, "a: the agent has published no ResourceSlice"),
    ],
)
def test_a_handover_that_the_cluster_cannot_serve_is_a_fault(present, cluster, words):
    (found,) = (each for each in advice(present, **cluster) if each.result != "ok")
    assert found.result == "fault"
    assert words in f"{found.message} {found.fix}"


@pytest.mark.parametrize(("present", "warnings"), [("dra", 1), ("runtime", 0)])
def test_a_quota_on_claims_matters_only_with_dra(present, warnings):
    hard = {"count/resourceclaims.resource.k8s.io": "2", "pods": "5"}
    quota = {"metadata": {"namespace": "a", "name": "q"}, "spec": {"hard": hard}}
    found = advice(present, resource_quotas=[quota])
    assert [each.result for each in found].count("warning") == warnings


@pytest.mark.parametrize(("present", "warnings"), [("envvar", 0), ("runtime", 1), ("dra", 1)])
def test_a_quota_on_blocks_holds_nothing_where_pods_have_none(present, warnings):
    hard = {f"requests.{names.GPU_MEMORY_BLOCKS}": "0"}
    quota = {"metadata": {"namespace": "a", "name": "q"}, "spec": {"hard": hard}}
    found = advice(present, resource_quotas=[quota])
    assert [each.result for each in found].count("warning") == warnings


def test_an_install_that_does_not_name_its_handover_gets_no_advice():
    assert advice(None) == []
