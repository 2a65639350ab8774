"""The room of a pod that a reboot failed waits for its replacement, and not for long."""

import asyncio
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from gpushare.model import names
from gpushare.placement.explain.pending import why_unplaced
from gpushare.placement.fairness import kept
from gpushare.placement.fairness.kept import KEPT_SECONDS
from gpushare.placement.fairness.reasons import KEPT
from tests.cluster.many_nodes import node
from tests.fakes.clock import virtual_time
from tests.fakes.resizing import annotate, resizing_node
from tests.fakes.teams import Teams, typed

LOST = f"cannot allocate unhealthy devices {names.GPU_MEMORY_BLOCKS}"
STARTED = "2026-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def grants_in_virtual_time(monkeypatch):
    clock = SimpleNamespace(now=lambda zone: datetime.fromtimestamp(time.time(), zone))
    monkeypatch.setattr("gpushare.scheduler.reservations.datetime", clock)


def replica(name, size=16, owner="web", kind="ReplicaSet", **spec):
    reference = {"kind": kind, "name": owner, "uid": owner, "controller": True}
    labels = {"batch.kubernetes.io/controller-uid": owner} if kind == "Job" else {}
    return typed(name, size, metadata={"ownerReferences": [reference], "labels": labels}, **spec)


def set_agent(teams, up, name="n"):
    blocks = teams.nodes[name]["status"]["allocatable"][names.GPU_MEMORY_BLOCKS] if up else "0"
    status = {"allocatable": {names.GPU_MEMORY_BLOCKS: blocks}}
    teams.api.patch(f"/api/v1/nodes/{name}/status", {"status": status})


async def reboot(teams, *pods, why=LOST):
    set_agent(teams, up=False)
    await fail(teams, *pods, why=why)


async def fail(teams, *pods, why=LOST):
    now = f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%dT%H:%M:%SZ}"
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": now}
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": why}
    for name in pods:
        teams.api.patch(
            f"{teams.path(name)}/status", {"status": status | {"conditions": [unready]}}
        )
    await teams.wait(5)


async def service_and_queued_job(kind="ReplicaSet"):
    teams = await Teams.running(node("n", 16))
    await teams.submit("nlp", replica("web-1", kind=kind), typed("job", 16))
    return teams


@pytest.mark.parametrize(("kind", "failover"), [("ReplicaSet", True), ("Job", False)])
@virtual_time
async def test_a_replacement_gets_the_room_before_an_older_pod_of_its_own_line(kind, failover):
    teams = await service_and_queued_job(kind)
    await reboot(teams, "web-1")
    await teams.submit("nlp", replica("web-2", kind=kind), settle=KEPT_SECONDS + 30)
    if failover:
        await teams.fail_over()
    set_agent(teams, up=True)
    await teams.wait(15)
    assert teams.placed() == {"web-2"}

    # One replacement settles it.
    await teams.end("web-2")
    assert teams.placed() == {"job"}


@virtual_time
async def test_it_is_kept_for_a_late_replacement_of_a_deleted_pod_and_others_are_told_why():
    teams = await service_and_queued_job("StatefulSet")
    path = teams.path("web-1")
    await reboot(teams, "web-1")
    teams.api.delete(path, gracePeriodSeconds=0)
    set_agent(teams, up=True)
    await teams.wait(KEPT_SECONDS - 20)
    assert teams.placed() == set()
    reason = why_unplaced(teams.replica.server.ledger, teams.api.get(teams.path("job")))
    assert (reason.cause, reason.message) == ("order", KEPT.message)
    await teams.submit("nlp", replica("web-1", kind="StatefulSet"))
    assert teams.placed() == {"web-1"}


async def outage(teams):
    for up in (False, True):
        set_agent(teams, up)
        await teams.wait(3)


@pytest.mark.parametrize("kind", ["ReplicaSet", "Job"])
@virtual_time
async def test_it_is_kept_although_the_pod_is_seen_to_end_before_it_is_known_why(kind, monkeypatch):
    """A kubelet reports the failure when its node is open again, and two watches bring the news."""
    note = kept.KeptRoom.note

    def note_late(room, pod, when, sure=True):
        if sure:
            asyncio.get_running_loop().call_later(0.5, note, room, pod, when)
        else:
            note(room, pod, when, sure)

    monkeypatch.setattr(kept.KeptRoom, "note", note_late)
    teams = await service_and_queued_job(kind)
    teams.api.patch(f"{teams.path('web-1')}/status", {"status": {"startTime": STARTED}})
    await outage(teams)
    await fail(teams, "web-1")
    await teams.submit("nlp", replica("web-2", kind=kind))
    assert teams.placed() == {"web-2"}


@virtual_time
async def test_it_is_kept_from_a_new_pod_while_rounds_pause():
    teams = await Teams.running(node("n", 16))
    await teams.submit("nlp", replica("web-1"))
    teams.replica.server.turns._not_before = time.monotonic() + 30
    await outage(teams)
    await fail(teams, "web-1")
    await teams.wait(5)
    await teams.submit("nlp", typed("job", 16))
    assert teams.placed() == set()


@pytest.mark.parametrize(("after_outage", "seconds"), [(False, 0.5), (True, 3)])
@virtual_time
async def test_the_room_of_a_pod_that_simply_ends_goes_on_soon(after_outage, seconds):
    teams = await service_and_queued_job("Job")
    status = f"{teams.path('web-1')}/status"
    teams.api.patch(status, {"status": {"startTime": STARTED}})
    if after_outage:
        await outage(teams)
    teams.api.patch(status, {"status": {"phase": "Succeeded"}})
    await teams.wait(seconds)
    assert teams.placed() == {"job"}


@virtual_time
async def test_room_that_no_replacement_takes_goes_to_the_queue():
    teams = await service_and_queued_job()
    await reboot(teams, "web-1")
    set_agent(teams, up=True)
    await teams.wait(KEPT_SECONDS + 10)
    assert teams.placed() == {"job"}


@virtual_time
async def test_the_quota_is_kept_too_but_not_for_ever_if_the_node_stays_away(monkeypatch):
    monkeypatch.setattr(kept, "LONGEST_SECONDS", 2 * KEPT_SECONDS)
    teams = await Teams.running(node("n", 16), node("other", 16))
    await teams.quota("nlp", gpuMemory="16Gi")
    home = {"nodeSelector": {"kubernetes.io/hostname": "n"}}
    await teams.submit("nlp", replica("web-1", **home))
    await teams.submit("nlp", typed("job", 16))
    await reboot(teams, "web-1")
    await teams.wait(KEPT_SECONDS + 30)
    assert teams.placed() == set()
    await teams.wait(60)
    assert teams.placed() == {"job"}


@virtual_time
async def test_each_controller_finds_its_own_room_in_whatever_order_they_come():
    teams = await Teams.running(node("n", 16, 16))
    sizes = {"a": 4, "b": 12, "c": 8, "d": 8}
    for owner, size in sizes.items():
        await teams.submit("nlp", replica(f"{owner}-1", size, owner))
    await teams.submit("nlp", typed("job", 4))
    await reboot(teams, *(f"{owner}-1" for owner in sizes))
    await teams.submit("nlp", *(replica(f"{o}-2", sizes[o], o) for o in "acbd"))
    set_agent(teams, up=True)
    await teams.wait(20)
    assert teams.placed() == {f"{owner}-2" for owner in sizes}


@virtual_time
async def test_room_that_two_pods_lost_in_turn_goes_back_to_the_first():
    teams = await Teams.running(node("n", 16))
    await teams.submit("nlp", replica("web-1"))
    await teams.submit("nlp", replica("batch-1", owner="batch", kind="Job"))
    # The first is not known to be refused until the second has been placed.
    path = teams.path("web-1")
    teams.api.patch(f"{path}/status", {"status": {"phase": "Failed"}})
    await teams.wait(3)
    await reboot(teams, "batch-1")
    refused = {"reason": "UnexpectedAdmissionError", "message": LOST}
    teams.api.patch(f"{path}/status", {"status": refused})
    await teams.submit("nlp", replica("batch-2", owner="batch", kind="Job"), replica("web-2"))
    set_agent(teams, up=True)
    await teams.wait(15)
    assert teams.placed() == {"web-2"}


@pytest.mark.parametrize("case", ["no controller", "its own fault", "priority", "guarantee"])
@virtual_time
async def test_no_room_is_kept_in_vain_or_from_a_pod_that_could_evict_the_replacement(case):
    teams = await Teams.running(node("n", 16))
    await teams.submit("web", typed("web-1", 16) if case == "no controller" else replica("web-1"))
    await reboot(teams, "web-1", why="overbooked" if case == "its own fault" else LOST)
    if case == "guarantee":
        await teams.quota("nlp", guaranteed={"gpuMemory": "16Gi"})
    await teams.submit("nlp", typed("job", 16, priority=int(case == "priority")))
    set_agent(teams, up=True)
    await teams.wait(10)
    assert teams.placed() == {"job"}


@virtual_time
async def test_a_running_replica_cannot_grow_into_the_room_of_one_that_was_failed():
    teams = await Teams.running(resizing_node("n", 16))
    await teams.submit("nlp", replica("web-1", 8), replica("web-2", 4))
    await reboot(teams, "web-1")
    set_agent(teams, up=True)
    await teams.wait(5)
    refusal = await annotate(teams.replica, teams.path("web-2"), {names.GPU_MEMORY: "12Gi"})
    assert "set aside" in str(refusal)
    assert await annotate(teams.replica, teams.path("web-2"), {names.GPU_MEMORY: "8Gi"}) is None
    await teams.submit("nlp", replica("web-3", 8))
    assert teams.placed() == {"web-2", "web-3"}
