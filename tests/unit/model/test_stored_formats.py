"""What users stored with any release must open whole in every later one.

The files in tests/formats are never edited: a new version adds files beside them.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from gpushare.kube import crds
from gpushare.model.errors import UnreadableError
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant, NicGrant
from gpushare.model.inventory import Gpu, Inventory, Nic
from gpushare.model.job import JobRecord, JobRules
from gpushare.model.pool import read_pool
from gpushare.model.quota import read_quota
from gpushare.model.request import ContainerRequest, Request
from gpushare.model.resize.ask import NewSize, Resize
from gpushare.model.resources import GPU_MEMORY, RDMA

ROOT = Path(__file__).parents[3]
FORMATS = ROOT / "tests" / "formats"
H100 = "NVIDIA H100 80GB HBM3"

STORED = {
    "request-v1.json": Request(
        (
            ContainerRequest("warm", "init", 1, gpu_percent=100),
            ContainerRequest("proxy", "sidecar", 1, gpu_percent=12.5),
            ContainerRequest("main", "app", 2, 4096, None, ("A100", "H100"), 100),
        ),
        "spread",
    ),
    "grant-v1.json": Grant(
        datetime(2026, 12, 25, 3, 43, 48, 752597, UTC),
        (
            ContainerGrant("warm", "init", (GpuGrant("GPU-a", H100, 81000),), whole=True),
            ContainerGrant("proxy", "sidecar", (GpuGrant("GPU-b", H100, 10125),)),
            ContainerGrant(
                "main",
                "app",
                (GpuGrant("GPU-a", H100, 4096), GpuGrant("GPU-b", H100, 4096)),
                (NicGrant("mlx5_0", 100),),
            ),
        ),
    ),
    "grant-v1-resized.json": Grant(
        datetime(2026, 12, 25, 3, 43, 48, 752597, UTC),
        (ContainerGrant("main", "app", (GpuGrant("GPU-a", H100, 8192),)),),
        resized=datetime(2026, 12, 26, 9, tzinfo=UTC),
    ),
    "resize-v1.json": Resize(
        (NewSize("main", 8192), NewSize("side", gpu_percent=12.5)),
        {"gpushare.io/gpu-memory": "4Gi", "side.gpushare.io/gpu-memory": ""},
    ),
    "inventory-v1.json": Inventory(
        (
            Gpu("GPU-a", 0, H100, 81000, 300, None, 0, ("pci0000:00", "0000:00:01.0"), ("GPU-b",)),
            Gpu("GPU-b", 1, H100, 81000, unavailable="XID 79"),
        ),
        (Nic("mlx5_0", 400, "InfiniBand", "its port is down", 1, ("pci0000:80",)),),
        ("GPU 2 has MIG enabled",),
    ),
}


@pytest.mark.parametrize("file", STORED)
def test_a_stored_sample_opens_whole_and_is_written_back_the_same(file):
    text, expected = (FORMATS / file).read_text(), STORED[file]
    assert type(expected).from_json(text) == expected
    assert type(expected).from_json(expected.to_json()) == expected
    assert json.loads(expected.to_json())["version"] == 1
    assert "resources" not in expected.to_json()


@pytest.mark.parametrize("file", STORED)
def test_a_field_from_a_later_release_is_ignored_but_a_later_version_is_refused(file):
    fields, read = json.loads((FORMATS / file).read_text()), type(STORED[file]).from_json
    assert read(json.dumps(fields | {"added": 1})) == STORED[file]
    with pytest.raises(UnreadableError, match="has version 99"):
        read(json.dumps(fields | {"version": 99}))


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (Grant.from_json, "{", "not JSON"),
        (Grant.from_json, "[]", "version None"),
        (Grant.from_json, '{"version":1,"containers":[{"name":"a"}]}', "time"),
        (Request.from_json, '{"version":1,"containers":[]}', "containers"),
        (Request.from_json, '{"version":1,"containers":[{"name":"a","gpuCount":1}]}', "size"),
        (Inventory.from_json, '{"version":1,"nics":[{"name":"a","gbps":-1}]}', "gbps"),
    ],
)
def test_damage_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(text)


def test_a_link_layer_and_driver_limits_each_need_version_2():
    plain = ContainerRequest("main", "app", 1, 4096, rdma_gbps=100)
    roce = ContainerRequest("main", "app", 1, 4096, rdma_gbps=100, rdma_link_layer="Ethernet")
    stored = (FORMATS / "request-v2-link-layer.json").read_text()
    assert Request.from_json(stored) == Request((roce,), driver_limits=True)
    requests = Request((plain,)), Request((roce,)), Request((plain,), driver_limits=True)
    assert [json.loads(request.to_json())["version"] for request in requests] == [1, 2, 2]


def test_a_grant_books_the_peak_of_its_init_and_lasting_containers():
    grant = STORED["grant-v1.json"]
    assert grant.gpu_use() == {"GPU-a": 81000, "GPU-b": 10125 + 4096}
    assert grant.nic_use() == {"mlx5_0": 100}
    assert grant.annotations()["devices.grant.gpushare.io/main"] == "GPU-a,GPU-b"
    spelled = grant.annotations("example.com/gpu")
    assert (
        spelled["devices.grant.gpushare.io/main"] == "example.com/gpu=GPU-a,example.com/gpu=GPU-b"
    )
    assert spelled["uuids.grant.gpushare.io/main"] == "GPU-a,GPU-b"
    assert grant.annotations()["memory.grant.gpushare.io/proxy"] == "10125"


def test_stored_policy_opens_whole():
    stored = yaml.safe_load_all((FORMATS / "policy-v1alpha1.yaml").read_text())
    quota, pool = read_quota(next(stored)), read_pool(next(stored))
    assert (quota.problem, pool.problem) == (None, None)
    assert quota.limits == {GPU_MEMORY: 200 * 1024, RDMA: 800}
    assert quota.model_mib == {"H100": 80 * 1024, "T4": 4096}
    assert quota.members.includes("nlp", {})
    assert quota.members.includes("other", {"group": "lab"})
    assert not quota.members.includes("other", {"group": "sales"})
    assert pool.spill_over
    assert pool.nodes.matches({"rack": "a"})
    assert not pool.nodes.matches({"rack": "a", "retired": ""})


def test_damaged_policy_holds_back_its_members_or_else_everyone():
    named = read_quota({"metadata": {}, "spec": {"namespaces": ["nlp"], "gpuMemory": 200}})
    assert "did you mean 200Gi?" in named.problem
    assert (named.members.includes("nlp", {}), named.members.includes("x", {})) == (True, False)
    nameless = read_pool({"metadata": {}, "spec": {"namespaces": 3}})
    assert nameless.problem
    assert nameless.members.includes("x", {})
    assert nameless.nodes.matches({})


def test_the_charts_definitions_are_those_of_the_models():
    assert (ROOT / "charts/gpushare/templates/crds.yaml").read_text() == crds.render()


def test_what_is_stored_on_a_job_opens_whole():
    job = {"annotations": json.loads((FORMATS / "job-v1.json").read_text())}
    assert JobRules.of(job) == JobRules(retries=2, requeue=True)
    assert JobRecord.of(job) == JobRecord(
        1, "2026-12-25T03:43:48Z", "node a was drained", "exit status 3", "train-x7k2p"
    )
