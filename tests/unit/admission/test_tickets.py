"""What admission makes of a pod in the handover by DRA."""

import pytest

from gpushare.model import names
from tests.unit.admission.builders import ask, cluster, container, pod, review, workload

RDMA = {names.RDMA_GBPS: "100"}


def admit(resource, route="/mutate/pods", counting_rdma=(), handover="dra"):
    ledger = cluster(("Tesla T4", 15000))
    ledger.counting_rdma = counting_rdma
    return review(resource, route, ledger=ledger, deviceHandover=handover)


def claims_of(outcome, name="main"):
    return [claim["name"] for claim in outcome.container(name)["resources"].get("claims", ())]


def test_each_asking_container_has_a_ticket_of_its_own_and_no_handles():
    asked = ask(gpu_memory="2Gi", rdma_bandwidth="100Gbps") | ask("first", gpu_memory="1Gi")
    made = pod(asked, container(), container("other"), initContainers=[container("first")])
    outcome = admit(made)
    assert outcome.spec["resourceClaims"] == [
        {"name": f"gpushare-ticket-{n}", "resourceClaimTemplateName": "gpushare-ticket"}
        for n in range(2)
    ]
    assert claims_of(outcome, "first") == ["gpushare-ticket-0"]
    assert claims_of(outcome) == ["gpushare-ticket-1"]
    assert "resources" not in outcome.container("other")
    assert outcome.limits() == {names.GPU_MEMORY: "2Gi"}
    assert [c["name"] for c in outcome.spec["initContainers"]] == ["first"]
    assert {outcome.variable(name) for name in ("first", "main", "other")} == {"void"}
    assert names.HOOK_DIR in [mount["mountPath"] for mount in outcome.container()["volumeMounts"]]


@pytest.mark.parametrize(
    "made",
    [
        pod(ask(gpu_memory="25%")),
        pod(ask(gpu_count="2", rdma_bandwidth="100Gbps")),
        pod({}, container(limits=RDMA)),
        pod({}, container(limits=RDMA | {names.GPU_MEMORY: "2Gi"})),
    ],
)
def test_a_second_admission_asks_for_the_same(made):
    first = admit(made)
    second = admit(first.object)
    assert second.request.containers == first.request.containers
    assert second.spec == first.spec


def test_the_pods_own_claims_stay_and_another_handover_drops_only_ours():
    theirs = [{"name": "nic", "resourceClaimName": "nic"}]
    main = container(resources={"claims": [{"name": "nic"}]})
    ticketed = admit(pod(ask(gpu_memory="2Gi"), main, resourceClaims=theirs))
    assert claims_of(ticketed) == ["nic", "gpushare-ticket-0"]
    again = admit(ticketed.object, handover="envvar")
    assert (again.spec["resourceClaims"], claims_of(again)) == (theirs, ["nic"])
    assert names.GPU_MEMORY_BLOCKS in again.limits()
    assert again.container(names.INJECT_CONTAINER)


@pytest.mark.parametrize(
    ("counting", "limits"), [({"team"}, RDMA), (None, RDMA), ({"another"}, {})]
)
def test_rdma_stays_a_resource_where_the_namespace_may_count_it(counting, limits):
    assert admit(pod(ask(rdma_bandwidth="100Gbps")), counting_rdma=counting).limits() == limits


def test_a_queued_jobs_template_names_its_rdma_and_no_ticket():
    job = workload("Job", pod(ask(gpu_memory="2Gi", rdma_bandwidth="100Gbps")))
    template = admit(job, "/mutate/queued-jobs").spec["template"]["spec"]
    amounts = RDMA | {names.GPU_MEMORY: "2Gi"}
    assert template["containers"][0]["resources"] == {"limits": amounts, "requests": amounts}
    assert "resourceClaims" not in template


def test_a_container_with_its_own_preload_file_keeps_the_init_container():
    mount = {"name": "theirs", "mountPath": names.PRELOAD_FILE, "subPath": "list"}
    volumes = [{"name": "theirs", "emptyDir": {}}]
    outcome = admit(pod(ask(gpu_memory="2Gi"), container(volumeMounts=[mount]), volumes=volumes))
    assert outcome.container(names.INJECT_CONTAINER)
    assert claims_of(outcome) == ["gpushare-ticket-0"]
