import re

import pytest

from gpushare.fleet.manifests import Order, manifests, new_name
from gpushare.fleet.states import standing
from gpushare.model.catalogue import Sizing
from gpushare.model.job import JobRules
from gpushare.model.names import CANCELLED_LABEL


def workload(*conditions, cancelled=False, **order):
    made = manifests(Order("j", "i", "s", **order), "team", Sizing(gpuCount=1), "i")[0]
    made["metadata"]["labels"] |= {CANCELLED_LABEL: "true"} if cancelled else {}
    return made | {"status": {"conditions": [{"type": c, "status": "True"} for c in conditions]}}


def pod(phase, state=None, node="a", container=None, **status):
    statuses = [{"name": "main", "state": state, **(container or {})}] if state else []
    status |= {"phase": phase, "containerStatuses": statuses}
    return {
        "metadata": {},
        "spec": {"nodeName": node, "containers": [{"name": "main"}]},
        "status": status,
    }


RUNNING = pod("Running", {"running": {}})
UNPLACED = pod("Pending", node=None)
DONE = pod("Succeeded", {"terminated": {"exitCode": 0}})
CRASHED = {"terminated": {"exitCode": 3}}
LOOPING = pod("Running", {"waiting": {}}, container={"restartCount": 2, "lastState": CRASHED})
REFUSED = pod("Failed", message="Pod was rejected: no healthy devices")
LEAVING = RUNNING | {"metadata": {"name": "j-x", "deletionTimestamp": "2030-01-01T00:00:00Z"}}
SERVES = {"purpose": "inference"}


@pytest.mark.parametrize(
    ("resource", "pods", "state", "reason"),
    [
        (workload(), [], "waiting", "not been created"),
        (workload(), [UNPLACED], "waiting", "no node"),
        (workload(), [LEAVING], "waiting", "for pod j-x to end. If node a is lost"),
        (workload(workers=2), [LEAVING, UNPLACED], "waiting", "for pod j-x to end"),
        (workload(**SERVES), [LEAVING, UNPLACED], "waiting", "no node"),
        (workload(), [pod("Pending", {"waiting": {"reason": "ErrImagePull"}})], "waiting", "Pull"),
        (workload(workers=2), [RUNNING, UNPLACED], "waiting", "no node"),
        (workload(workers=2), [RUNNING, DONE], "running", ""),
        (workload("Complete"), [DONE], "succeeded", ""),
        (workload("Failed"), [pod("Failed", CRASHED)], "failed", "exit status 3"),
        (workload("Failed"), [pod("Failed", reason="DeadlineExceeded")], "failed", "--timeout"),
        (workload("Failed"), [REFUSED, pod("Failed", CRASHED)], "failed", "exit status 3"),
        (workload(), [REFUSED], "waiting", "node a refused it: no healthy devices"),
        (workload(), [REFUSED, RUNNING], "running", ""),
        (workload(), [pod("Failed", CRASHED), UNPLACED], "waiting", "no node"),
        (workload("Failed", cancelled=True), [], "stopped", ""),
        (workload("Complete", cancelled=True), [DONE], "succeeded", ""),
        (workload(workers=2, **SERVES), [RUNNING, UNPLACED], "running", "1 of 2 replicas"),
        (workload(**SERVES), [LOOPING], "failed", "exit status 3"),
    ],
)
def test_jobs_and_deployments_share_one_set_of_states(resource, pods, state, reason):
    found = standing(resource, pods)
    assert found.state == state
    assert reason in (found.reason or "")


@pytest.mark.parametrize("image", ["a.io:5000/x/My_Torch:2.1", "7zip@sha256:ab", "...", "x" * 300])
def test_any_image_gives_a_name_that_a_service_and_its_hosts_may_have(image):
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,40}[a-z0-9])", new_name(image))
    assert new_name(image) != new_name(image)


def test_the_first_worker_is_where_the_others_meet():
    job, service = manifests(Order("j", "i", "s", workers=4), "team", Sizing(gpuCount=8), "i")
    spec = job["spec"]["template"]["spec"]
    env = {variable["name"]: variable.get("value") for variable in spec["containers"][0]["env"]}
    assert env["MASTER_ADDR"] == f"j-0.{spec['subdomain']}" == f"j-0.{service['metadata']['name']}"
    assert (env["PET_NNODES"], env["PET_NPROC_PER_NODE"]) == ("4", "8")
    assert service["spec"]["selector"] == job["spec"]["template"]["metadata"]["labels"]


def test_no_rule_of_kubernetes_ends_a_job_for_what_a_refused_pod_may_show():
    """That is every condition but DisruptionTarget, and a container with exit status 137."""
    job = manifests(Order("j", "i", "s"), "team", Sizing(gpuCount=1), "i", supervised=True)[0]
    by_condition, by_status = job["spec"]["podFailurePolicy"]["rules"]
    assert [each["type"] for each in by_condition["onPodConditions"]] == ["DisruptionTarget"]
    assert by_status == {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [137]}}


@pytest.mark.parametrize(("workers", "retries", "limit"), [(2, 0, 2**31 - 1), (2, 3, 6)])
def test_with_an_older_scheduler_kubernetes_itself_ends_a_failed_job(workers, retries, limit):
    spec = workload(workers=workers, rules=JobRules(retries))["spec"]
    ends_at = [rule["onPodConditions"][0]["type"] for rule in spec["podFailurePolicy"]["rules"]]
    assert (spec["backoffLimit"], "Initialized" in ends_at) == (limit, not retries)
