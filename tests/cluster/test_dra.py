"""The handover by DRA tickets, under the GPU Operator's defaults.

The first test changes to it and the last changes back, so that the module upgrades only twice.
The fault run in test_reboots.py has gangs, quotas and guarantees under it.
"""

import pytest

from gpushare.agent.dra.slices import slices_of
from gpushare.model import names
from gpushare.sandbox.api import SandboxApiError
from gpushare.sandbox.hardware import SimDriver, Toolkit
from tests.cluster.agent_support import gpu_program, metric
from tests.cluster.grants import gpus_of, grant_of
from tests.cluster.harness import is_ready, wait_for
from tests.cluster.harness_pods import container, pod
from tests.cluster.tenants import TENANT, grow, report
from tests.cluster.toolkits import switch_toolkit
from tests.nvidia_toolkit import needs_binaries, real_toolkit

DRA = {"deviceHandover": "dra"}
RDMA = {"gpushare.io/rdma-bandwidth": "50Gbps"}
HELD = {"schedulingGates": [{"name": "example.com/hold"}]}
ONCE = [*TENANT, "--once"]
# Shows its NICs, and then is the tenant.
SHOW = "echo nics $NCCL_IB_HCA /dev/infiniband/*"
WITH_NICS = ["sh", "-c", f'{SHOW}; exec "$@"', "sh", *TENANT]


def uses_dra(cluster):
    return bool(cluster.api.find("DeviceClass", names.TICKET_CLASS))


@pytest.fixture(scope="module", autouse=True)
def restored(cluster):
    yield
    if uses_dra(cluster):
        cluster.upgrade()


@pytest.fixture
def dra(cluster):
    if not uses_dra(cluster):
        cluster.upgrade(DRA)


def release(namespace, name):
    namespace.api.patch("Pod", name, {"spec": {"schedulingGates": None}}, namespace.name)


def left_on(node):
    return [path.name for path in node.namespaces.path("/run/cdi").glob("gpushare*")]


def check_limit(namespace, name, mib, holder="main"):
    seen = report(namespace, name, holder)
    assert (seen["gpus"], seen["totalMiB"]) == (gpus_of(namespace.pod(name), holder), mib)


def check_nic(namespace, name):
    (nic,) = grant_of(namespace.pod(name))["containers"][-1]["nics"]
    files = f"/dev/infiniband/rdma_cm /dev/infiniband/uverbs{nic['name'][-1]}"
    assert f"nics ={nic['name']} {files}\n" in namespace.wait_log(name, "nics")


def test_pods_run_and_wait_through_a_change_to_dra(cluster, namespace):
    namespace.wait_running(namespace.create(pod("running", "2Gi")))
    namespace.create(pod("waiting", "2Gi", annotations=RDMA, command=WITH_NICS, **HELD))
    cluster.upgrade(DRA)
    release(namespace, "waiting")
    check_limit(namespace, "waiting", 2048)
    check_nic(namespace, "waiting")
    assert is_ready(namespace.pod("running"))


def test_tickets_bring_each_container_its_own_grant_and_leave_nothing(dra, cluster, namespace):
    assert namespace.create(pod("trial", "1Gi"), dryRun="All")["spec"]["resourceClaims"]
    sizes = {"first": "1Gi", "main": "2Gi"}
    asked = {f"{name}.gpushare.io/gpu-memory": size for name, size in sizes.items()}
    bystander = container("bystander", ["sh", "-c", "echo /dev/nvidia* /dev/infiniband/*"])
    containers = [container("main", WITH_NICS), bystander]
    spec = {"initContainers": [container("first", ONCE)], "containers": containers}
    made = namespace.create(pod("several", annotations=asked | RDMA, restricted=True, **spec))
    assert [c["name"] for c in made["spec"]["initContainers"]] == ["first"]
    assert made["spec"]["containers"][0]["resources"]["limits"] == {names.GPU_MEMORY: "2Gi"}
    namespace.create(pod("whole", annotations={"gpushare.io/gpu-count": "1"}, command=TENANT))
    check_limit(namespace, "several", 1024, "first")
    check_limit(namespace, "several", 2048)
    check_nic(namespace, "several")
    assert namespace.wait_log("several", "/", "bystander") == "/dev/nvidia* /dev/infiniband/*\n"
    whole = report(namespace, "whole")
    assert (whole["gpus"], whole["heldMiB"]) == (gpus_of(namespace.pod("whole")), 15 * 1024)
    assert metric(cluster, "agent_allocate_calls_total", resource=names.TICKET) >= 3

    claim = namespace.pod("whole")["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    borrower = container(resources={"claims": [{"name": "theirs"}]})
    theirs = [{"name": "theirs", "resourceClaimName": claim}]
    namespace.create(pod("borrower", containers=[borrower], resourceClaims=theirs))
    namespace.wait_event("borrower", "cannot be shared")

    assert left_on(cluster.first_node)
    for name in ("borrower", "several", "whole"):
        namespace.delete_pod(name)
    assert left_on(cluster.first_node) == []
    wait_for(lambda: not cluster.api.list("ResourceClaim", namespace.name), "the claims to go")


def test_accounts_are_corrected_and_a_resource_quota_still_counts_rdma(dra, cluster, namespace):
    hard = {f"requests.{names.RDMA_GBPS}": "40"}
    head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "rdma"}}
    namespace.create(head | {"spec": {"hard": hard}})
    watch = "while True: print('free', free_mib(), 'MiB'); time.sleep(0.3)"
    cluster.machine.set_driver(SimDriver.exact(context_bytes=1 << 30))
    try:
        namespace.create(pod("tenant", "4Gi", command=gpu_program(512, then=watch)))
        namespace.wait_log("tenant", f"free {4096 - 1024 - 512} MiB")
    finally:
        cluster.machine.set_driver(SimDriver())
    with pytest.raises(SandboxApiError, match="exceeded quota"):
        namespace.create(pod("over", annotations=RDMA))


def test_explain_names_a_resource_quota_on_claims(dra, cluster, namespace):
    head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "claims"}}
    namespace.create(head | {"spec": {"hard": {"count/resourceclaims.resource.k8s.io": "0"}}})
    wait_for(lambda: namespace.get("ResourceQuota", "claims")["status"].get("used"), "its status")
    namespace.wait_event(namespace.create(pod("a", "1Gi")), "exceeded quota")
    told = cluster.gpushare("explain", "a", f"-n{namespace}", check=False).stdout
    assert "its ticket has not been made" in told


@needs_binaries
@pytest.mark.parametrize("wary", [False, True])
def test_nvidias_own_toolkit_takes_the_cards_from_a_ticket(dra, cluster, namespace, wary):
    toolkit = Toolkit("operator", ignores_variable=wary, reads_mounts=wary)
    switch_toolkit(cluster, real_toolkit(cluster.machine, toolkit))
    try:
        check_limit(namespace, namespace.create(pod("a", "2Gi", command=ONCE)), 2048)
    finally:
        switch_toolkit(cluster, Toolkit("operator"))


def workload(kind, made):
    labels = {"app": made["metadata"]["name"]}
    template = {"metadata": made["metadata"] | {"labels": labels}, "spec": made["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": labels["app"]}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def test_pods_outlive_a_reboot_and_can_end_after_their_node_has_left(dra, cluster, namespace):
    def statuses():
        return {
            p["metadata"]["name"]: p["status"]["containerStatuses"][0] for p in namespace.pods()
        }

    with cluster.more_nodes(1) as (node,):
        there = {"nodeSelector": {"kubernetes.io/hostname": node.name}, "annotations": RDMA}
        lasting = {"command": WITH_NICS, "restartPolicy": "Always", **there}
        namespace.create(pod("bare", "2Gi", **lasting))
        for kind in ("StatefulSet", "Deployment"):
            namespace.create(workload(kind, pod(kind.lower(), "2Gi", **lasting)))
        before = wait_for(lambda: len(found := namespace.pods()) == 3 and found, "all three pods")
        for each in before:
            namespace.wait_running(each)
        grow(namespace, "statefulset-0", 4096)

        node.power_off()
        late = pod("late", "3Gi", command=[*WITH_NICS, "--once"], **there)
        namespace.wait_placed(namespace.create(late))
        node.power_on()
        namespace.wait_succeeded("late")
        check_limit(namespace, "late", 3072)
        check_nic(namespace, "late")
        for each in before:
            name = each["metadata"]["name"]
            wait_for(lambda n=name: statuses()[n]["restartCount"], f"{name} to start again")
            assert namespace.wait_running(name)["metadata"]["uid"] == each["metadata"]["uid"]
            check_limit(namespace, name, 4096 if name == "statefulset-0" else 2048)
            check_nic(namespace, name)

        def agents():
            found = cluster.system.pods(f"{names.COMPONENT_LABEL}=agent")
            return [each for each in found if each["spec"].get("nodeName") == node.name]

        cluster.api.patch("Node", node.name, {"metadata": {"labels": {names.NODE_ENABLED: None}}})
        cluster.system.wait_log(agents()[0], "staying until the last pod with a ticket has ended")
        namespace.remove()
        wait_for(lambda: not agents(), "the agent to go")
        assert left_on(node) == []
        assert not list(node.namespaces.path("/var/lib/kubelet/plugins_registry").iterdir())


def test_an_agent_may_touch_only_its_own_tickets(dra, cluster, namespace):
    bound = namespace.wait_placed(namespace.create(pod("a", "1Gi")))
    own, wake = bound["spec"]["nodeName"], {"metadata": {"annotations": {names.RETRY: "1"}}}

    def agent_on(node):
        extra = {"authentication.kubernetes.io/node-name": node}
        return cluster.api.as_user("system:serviceaccount:gpushare:gpushare-agent", extra=extra)

    agent_on(own).patch("Pod", "a/status", wake, namespace.name)
    with pytest.raises(SandboxApiError, match="of its own node"):
        agent_on("other").patch("Pod", "a/status", wake, namespace.name)
    with pytest.raises(SandboxApiError, match=r"only gpushare\.io/retry"):
        agent_on(own).patch("Pod", "a/status", {"status": {"phase": "Failed"}}, namespace.name)
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
    with pytest.raises(SandboxApiError, match="of its own node"):
        agent_on(own).create(head | slices_of("other")[0])


def test_pods_run_and_wait_through_a_change_from_dra(dra, cluster, namespace):
    namespace.wait_running(namespace.create(pod("running", "2Gi")))
    namespace.create(pod("waiting", "2Gi", annotations=RDMA, command=WITH_NICS, **HELD))
    cluster.upgrade()
    wait_for(lambda: not cluster.api.list("ResourceSlice"), "the tickets to be withdrawn")
    release(namespace, "waiting")
    check_limit(namespace, "waiting", 2048)
    check_nic(namespace, "waiting")
    assert is_ready(namespace.pod("running"))
    assert "resourceClaims" not in namespace.create(pod("new", "1Gi"), dryRun="All")["spec"]
    for name in ("running", "waiting"):
        namespace.delete_pod(name)
    assert left_on(cluster.first_node) == []
