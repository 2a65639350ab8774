"""Idle pods are warned, and evicted only after that, for a pod that can use their room."""

import re
import time

import pytest

from gpushare.kube.client import ApiError
from gpushare.kube.feed import QUOTAS
from gpushare.model import names
from gpushare.placement.fairness.order import share
from tests.cluster.many_nodes import node
from tests.fakes.clock import until, virtual_time
from tests.fakes.teams import Teams, typed

# The notice is then 5 seconds.
EVICT = {"after": "20s", "action": "evict"}


class IdleTeams(Teams):
    """Each node has an agent, which says that the pods in ``since`` are idle."""

    def __init__(self, *nodes, **settings):
        super().__init__(*nodes, **settings)
        self.since, self.asked, self.answers = {}, 0, True
        labels = {names.COMPONENT_LABEL: "agent", "app.kubernetes.io/name": "gpushare"}
        for name in self.nodes:
            agent = {
                "metadata": {"name": f"agent-{name}", "labels": labels},
                "spec": {"nodeName": name, "containers": []},
            }
            path = "/api/v1/namespaces/gpushare-system/pods"
            self.api.create(path, agent)
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            self.api.patch(f"{path}/agent-{name}/status", {"status": ready})
        stored = self.api.get
        self.api.get = lambda path, **params: self._idle_on(path) or stored(path, **params)

    def _idle_on(self, path):
        if not (asked := re.search(r"/agent-(\w+):9400/proxy/idle$", path)):
            return None
        self.asked += 1
        if not self.answers:
            raise ApiError(503, "no route to the agent")
        here, now = [p for p in self.pods.values() if p.node == asked[1]], time.monotonic()
        return {"another": 0} | {p.uid: now - self.since.get(p.name, now) for p in here}

    def rest(self, *pods):
        self.since.update(dict.fromkeys(pods, time.monotonic()))

    def taken(self):
        return {event["involvedObject"]["name"] for event in self.events("GPUIdleEvicted")}


async def with_notebook(*others, idle=EVICT, **spec):
    teams = await IdleTeams.running(node("n", 16))
    await teams.quota("lab", idle=idle, **spec)
    await teams.submit("lab", typed("notebook", 8, metadata={"labels": {"app": "nb"}}), *others)
    teams.rest("notebook")
    return teams


@virtual_time
async def test_it_is_warned_and_goes_only_once_a_pod_waits_that_can_use_its_room():
    teams = await with_notebook(typed("trainer", 8))
    await teams.wait(15)
    assert not teams.events("GPUIdle") and teams.asked <= 2
    await teams.submit("other", typed("too-large", 12), settle=18)
    (warning,) = teams.told("notebook", "GPUIdle")
    assert "20s" in warning and 'quota "lab"' in warning and "within 5s" in warning
    assert not teams.taken() and not teams.told("trainer", "GPUIdle")
    await teams.end("too-large")
    await teams.submit("other", typed("waits", 8), settle=10)
    assert teams.placed() == {"trainer", "waits"}
    (why,) = teams.told("notebook", "GPUIdleEvicted")
    assert teams.pods["waits"].uid in why and 'quota "lab"' in why


@pytest.mark.parametrize("trouble", [None, "failover", "lost event"])
@virtual_time
async def test_a_pod_that_waits_already_does_not_shorten_the_notice(trouble):
    teams = await with_notebook()
    if trouble == "lost event":
        teams.replica.client.fault("POST .*/lab/events", times=4, status=500)
    await teams.submit("other", typed("waits", 12))
    await until(lambda: teams.events("GPUIdle"))
    if trouble == "failover":
        await teams.fail_over()
    assert 5 <= await until(teams.taken) < 15


@pytest.mark.parametrize("news", ["busy", "was busy", "silent agent", "only warn", "no quota"])
@virtual_time
async def test_the_last_word_counts(news):
    teams = await with_notebook()
    await teams.wait(30)
    assert teams.events("GPUIdle")
    if news == "busy":
        teams.since.clear()
    elif news == "was busy":
        teams.rest("notebook")
    elif news == "silent agent":
        teams.answers = False
    elif news == "only warn":
        teams.api.patch(f"{QUOTAS}/lab", {"spec": {"idle": {"action": "warn"}}})
    else:
        teams.api.delete(f"{QUOTAS}/lab")
    await teams.submit("other", typed("waits", 12), settle=20)
    assert teams.placed() == {"notebook"}
    if news == "was busy":
        await until(teams.taken)
        assert len(teams.told("notebook", "GPUIdle")) == 2


@virtual_time
async def test_a_pod_that_is_leaving_anyway_is_waited_for():
    teams = await with_notebook(typed("leaving", 8))
    await teams.wait(30)
    teams._leaving.add(teams.pods["leaving"].uid)
    teams.api.delete(teams.path("leaving"), gracePeriodSeconds=30)
    await teams.submit("other", typed("waits", 8), settle=8)
    await teams.end("leaving")
    assert teams.placed() == {"notebook", "waits"}


@virtual_time
async def test_a_disruption_budget_shelters_it():
    teams = await with_notebook()
    budget = {"metadata": {"name": "b"}, "spec": {"selector": {"matchLabels": {"app": "nb"}}}}
    teams.api.create("/apis/policy/v1/namespaces/lab/poddisruptionbudgets", budget)
    await teams.submit("other", typed("waits", 12), settle=35)
    assert teams.events("GPUIdle") and teams.placed() == {"notebook"}


@virtual_time
async def test_within_its_guarantee_it_goes_only_for_its_own_quota():
    teams = await with_notebook(gpuMemory="12Gi", guaranteed={"gpuMemory": "8Gi"})
    await teams.submit("other", typed("stranger", 12, priority=9), settle=35)
    assert teams.placed() == {"notebook"}
    await teams.end("stranger")
    await teams.submit("lab", typed("fellow", 8), settle=15)
    assert teams.placed() == {"fellow"}


@virtual_time
async def test_a_gang_goes_whole_and_only_if_all_of_it_is_idle():
    teams = await IdleTeams.running(node("a", 16), node("b", 16))
    await teams.quota("lab", idle=EVICT)
    await teams.submit("lab", *(typed(name, 16, gang=("g", 2)) for name in ("one", "two")))
    teams.rest("one")
    await teams.submit("other", typed("waits", 8), settle=35)
    assert teams.placed() == {"one", "two"}
    teams.rest("two")
    await teams.wait(38)
    assert (teams.taken(), teams.placed()) == ({"one", "two"}, {"waits"})


@virtual_time
async def test_a_replica_does_not_change_places_with_its_twin():
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "uid": "set", "controller": True}]}
    teams = await IdleTeams.running(node("n", 16))
    await teams.quota("lab", idle=EVICT)
    await teams.submit("lab", typed("first", 12, metadata=owner))
    teams.rest("first")
    await teams.submit("lab", typed("second", 12, metadata=owner), settle=35)
    assert teams.events("GPUIdle") and teams.placed() == {"first"}


@virtual_time
async def test_overlapping_quotas_each_apply_at_their_own_time():
    teams = await with_notebook(idle={"after": "5s"})
    await teams.quota("all", "lab", "other", idle=EVICT)
    await teams.submit("other", typed("waits", 12), settle=15)
    (first,) = teams.told("notebook", "GPUIdle")
    assert 'quota "lab"' in first and "evicted" not in first
    # Sharing an idle rule does not make one team of two namespaces.
    assert share(teams.replica.server.ledger, "other") == 0
    await until(teams.taken)
    assert 'quota "all" it may be evicted' in teams.told("notebook", "GPUIdle")[1]
