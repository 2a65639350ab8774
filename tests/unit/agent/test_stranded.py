import asyncio

import pytest

from gpushare.agent.pods import Tenants
from gpushare.agent.stranded import PATIENCE_SECONDS, delete_stranded
from gpushare.model.job import JobRecord, JobRules
from gpushare.scheduler.job_rules import next_record
from tests.cluster.many_nodes import render_chart
from tests.fakes.clock import background, virtual_time
from tests.unit.agent.builders import part, pod

# As kubelet 1.34 leaves a container that was made, and not started, before a power cut.
MADE = {"name": "main", "containerID": "containerd://878e", "state": {"waiting": {}}}
NOT_MADE = {"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}


def starting(container=MADE, sandbox="False", policy="Never"):
    conditions = [{"type": "PodReadyToStartContainers", "status": sandbox}]
    status = {"phase": "Pending", "conditions": conditions, "containerStatuses": [container]}
    made = pod("job", part(gpus={"A": 1024}), **status)
    made["spec"]["restartPolicy"] = policy
    return made


@pytest.mark.parametrize(
    ("first", "then", "deletions"),
    [
        (starting(), starting(), 1),
        (starting(), starting(sandbox="True"), 0),
        (starting(NOT_MADE), starting(NOT_MADE), 0),
        (starting(policy="OnFailure"), starting(policy="OnFailure"), 0),
        (starting(), starting(MADE | {"state": {"running": {}}}), 0),
    ],
)
@virtual_time
async def test_only_a_pod_that_can_never_start_is_deleted_and_not_at_once(first, then, deletions):
    tenants, deleted = Tenants(), []

    async def delete(news):
        deleted.append((news.reason, news.about.name))
        return True

    tenants.put(first)
    tenants.synced(True)
    background(delete_stranded(tenants, delete))
    await asyncio.sleep(PATIENCE_SECONDS - 5)
    assert deleted == []
    tenants.synced(False)
    await asyncio.sleep(10)
    assert deleted == []
    tenants.put(then)
    tenants.synced(True)
    await asyncio.sleep(10)
    assert deleted == [("PodStranded", "job")] * deletions


@pytest.mark.parametrize("handover", ["envvar", "runtime"])
def test_the_agent_may_delete_pods_only_where_they_can_be_stranded(handover):
    role = render_chart(f"--set=deviceHandover={handover}")["ClusterRole", "gpushare-agent"]
    may = any("delete" in rule["verbs"] for rule in role["rules"] if rule["resources"] == ["pods"])
    assert may == (handover == "runtime")


@pytest.mark.parametrize("requeue", [False, True])
@pytest.mark.parametrize(
    ("phase", "state", "waits_again"),
    [
        ("Pending", {"waiting": {}}, True),
        ("Failed", {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}, True),
        ("Failed", {"terminated": {"exitCode": 137, "reason": "Error"}}, False),
        ("Running", {"running": {}}, False),
    ],
)
def test_a_submitted_job_waits_again_only_if_its_program_never_began(
    phase, state, waits_again, requeue
):
    deleted = starting(MADE | {"state": state})
    deleted["status"] |= {"phase": phase, "startTime": "2026-01-01T00:00:00Z"}
    deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:01:00Z"
    record = next_record(JobRules(requeue=requeue), JobRecord(), [deleted], "its pod was deleted")
    assert (record == JobRecord(), bool(record.failure)) == (waits_again, not waits_again)
