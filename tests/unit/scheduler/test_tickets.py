"""The scheduler's part in the handover by DRA."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpushare.kube.client import pod_path
from gpushare.model import names
from gpushare.model.pod import PodFacts
from gpushare.placement.ledger import Ledger
from gpushare.scheduler.dra.rdma_limits import follow_rdma_limits
from gpushare.scheduler.dra.support import ticket_jobs
from gpushare.scheduler.dra.templates import TemplateKeeper
from tests.fakes.api_client import FakeClient
from tests.fakes.api_server import FakeApiServer
from tests.fakes.clock import background, until, virtual_time

TEMPLATES = f"{names.DRA_API}/resourceclaimtemplates"
CLAIMS = f"{names.DRA_API}/namespaces/team/resourceclaims"


@virtual_time
async def test_only_a_namespace_where_a_pod_waits_gets_the_template_and_gets_it_back():
    server, ledger = FakeApiServer(), Ledger()
    role = server.create(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles", {"metadata": {"name": names.SCHEDULER}}
    )
    api = FakeClient(server)
    api.fault("POST", times=1, status=500)
    ledger.set_pod(PodFacts("1", "team", "asks", problem="unreadable"))
    ledger.set_pod(PodFacts("2", "other", "plain"))
    background(TemplateKeeper(api, ledger).run())
    await until(lambda: server.items(TEMPLATES), 5)
    await asyncio.sleep(30)
    (metadata,) = (each["metadata"] for each in server.items(TEMPLATES))
    assert metadata["namespace"] == "team"
    assert metadata["ownerReferences"][0]["uid"] == role["metadata"]["uid"]
    assert len(api.sent("POST")) == 2
    server.delete(f"{names.DRA_API}/namespaces/team/resourceclaimtemplates/{metadata['name']}")
    await until(lambda: server.items(TEMPLATES), 1)


@pytest.mark.parametrize("nodes_offer", [True, False])
@virtual_time
async def test_a_ticket_is_allocated_once_no_scheduler_will_do_it(nodes_offer):
    server, ledger = FakeApiServer(), Ledger()
    made = server.create("/api/v1/namespaces/team/pods", {"metadata": {"name": "a"}, "spec": {}})
    pod = PodFacts(made["metadata"]["uid"], "team", "a")
    ledger.set_pod(pod)
    owned = {"ownerReferences": [{"uid": pod.uid}], "labels": {names.TICKET: "true"}}
    server.create(CLAIMS, {"metadata": {"name": "a", **owned}, "status": {}})
    api, leadership = FakeClient(server), SimpleNamespace(leading=True)
    admission = SimpleNamespace(device_handover="dra" if nodes_offer else "envvar", volcano=False)
    settings = SimpleNamespace(admission=admission, tickets=True)
    for job in ticket_jobs(api, ledger, leadership, settings):
        background(job)
    await asyncio.sleep(10)
    assert list(server.get(f"{CLAIMS}/a")["status"]) == ([] if nodes_offer else ["allocation"])

    ledger.set_pod(replace(pod, node="n"))
    await asyncio.sleep(10)
    status = server.get(f"{CLAIMS}/a")["status"]
    assert status["allocation"]["devices"]["results"][0]["driver"] == names.DRA_DRIVER
    assert status["reservedFor"] == [{"resource": "pods", "name": "a", "uid": pod.uid}]
    assert names.RETRY in server.get(pod_path("team", "a"))["metadata"]["annotations"]
    assert len(api.sent("PATCH")) == (2 if nodes_offer else 3)


@virtual_time
async def test_namespaces_whose_rules_name_rdma_are_known():
    server, ledger = FakeApiServer(), Ledger()
    for namespace, kind, spec in (
        ("quota", "resourcequotas", {"hard": {f"requests.{names.RDMA_GBPS}": "100"}}),
        ("range", "limitranges", {"limits": [{"type": "Container", "max": {names.RDMA_GBPS: 1}}]}),
        ("other", "resourcequotas", {"hard": {f"requests.{names.GPU_MEMORY}": "1Gi"}}),
    ):
        rule = {"metadata": {"name": "r"}, "spec": spec}
        server.create(f"/api/v1/namespaces/{namespace}/{kind}", rule)
    background(follow_rdma_limits(FakeClient(server), ledger))
    await until(lambda: ledger.counting_rdma == {"quota", "range"}, 1)
    server.delete("/api/v1/namespaces/quota/resourcequotas/r")
    await until(lambda: ledger.counting_rdma == {"range"}, 1)
