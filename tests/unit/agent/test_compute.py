"""The agent's care of the arbiter, and its word on whether containers take turns."""

import asyncio
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpushare.agent.compute import control
from gpushare.agent.compute.conduct import Conduct
from gpushare.agent.compute.tenants import time_tenants
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.agent.usage.attribution import attribute
from gpushare.hook.arbiter import TimeAccount
from gpushare.model import names
from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.errors import GpushareError
from gpushare.model.inventory import Gpu, Inventory
from tests.fakes.clock import background, virtual_time
from tests.unit.agent.builders import part, pod, reading, tenant


class Node:
    """Compute control, with itself as the arbiter and the watch of time."""

    def __init__(self, monkeypatch, stored=None, enabled=True):
        self.pid, self.tenants, self.error = None, [], None
        self.account = TimeAccount("", "A", "controlled", 0, 0, 0, 0)
        self.news, self.launched, self.labels = [], set(), {names.NODE_COMPUTE: "true"}
        monkeypatch.setattr(control, "Arbiter", lambda _: self)
        self.state = AgentState("node")
        settings = AgentSettings.model_validate({"compute": {"enabled": enabled}})
        mirror = SimpleNamespace(objects={"node": {"metadata": {"labels": self.labels}}})
        self.control = control.ComputeControl(self.state, settings, mirror, self, self.news.append)
        self.control.inherit(stored or Inventory())
        self.task = background(self.control.run())

    def add(self, name, **fields):
        self.state.tenants.put(pod(name, part(gpus={"A": 1000}, **fields)))
        cards, places = [reading(processes={1: 500})], {1: (f"{name}-main",)}
        self.state.usage = attribute(cards, places, self.state.tenants.by_uid.values())

    async def then(self, seconds, **account):
        self.account = replace(self.account, **account)
        await asyncio.sleep(seconds)

    def set_tenants(self, tenants):
        self.tenants = tenants

    def report(self):
        if self.error:
            raise GpushareError(self.error)
        self.pid = self.pid or 1
        return [replace(self.account, key=tenant.key) for tenant in self.tenants]

    def close(self):
        self.pid = None

    def meters(self, now):
        return {}

    def note_launches(self, containers):
        self.launched.update(containers)


@virtual_time
async def test_weights_come_from_the_grants(monkeypatch):
    node = Node(monkeypatch)
    node.add("whole", whole=True)
    node.add("from-before")
    node.add("server", compute=ComputeGrant(percent=30, limit_percent=50, compute_class="critical"))
    node.add("rank", compute=ComputeGrant(controlled=False))
    await node.then(1)
    told = [
        (t.key, t.percent, t.limit_percent, t.compute_class, t.measure_only) for t in node.tenants
    ]
    assert told == [
        ("server/main", 30, 50, "critical", False),
        ("rank/main", 2, None, "normal", True),
    ]


@pytest.mark.parametrize(
    ("promised", "others", "weights"),
    [
        ([50], [25, 0], [50, 25, 2]),
        ([50], [1] * 50, [50, *[1] * 50]),
        ([60], [40, 0, 0, 0, 0, 0], [60, 32, *[1.6] * 5]),
        ([98, 1, 1], [0] * 5, [98, 1, 1, *[0.4] * 5]),
        ([], [100, 0], [100, 2]),
    ],
)
def test_pods_that_book_little_take_nothing_from_a_guarantee(promised, others, weights):
    grants = [ComputeGrant(percent=percent, guaranteed=True) for percent in promised]
    grants += [ComputeGrant(percent=percent) for percent in others]
    pods = [tenant(str(n), part(gpus={"A": 1}, compute=each)) for n, each in enumerate(grants)]
    pods.append(tenant("elsewhere", part(gpus={"B": 1}, compute=ComputeGrant())))
    assert [t.percent for t in time_tenants(pods, Path())] == pytest.approx([*weights, 2])


def test_a_guarantee_that_has_yet_to_run_squeezes_nobody():
    promise = {"gpus": {"A": 1}, "compute": ComputeGrant(percent=60, guaranteed=True)}
    starting = tenant("starting", part("first", kind="init", **promise), part(**promise))
    plain = tenant("plain", part(gpus={"A": 1}, compute=ComputeGrant(percent=40)))
    pods = [replace(starting, running=frozenset({"first"})), plain]
    assert [t.percent for t in time_tenants(pods, Path())] == [60, 60, 40]


@virtual_time
async def test_without_its_label_a_node_takes_no_more_but_keeps_its_promises(monkeypatch):
    node = Node(monkeypatch)
    assert node.state.compute == "ready"
    node.add("a", compute=ComputeGrant(percent=30))
    node.labels.clear()
    await node.then(1)
    assert node.pid and node.state.compute is None
    node.state.tenants.drop("a", "a")
    await node.then(1)
    assert node.pid is None
    node.labels[names.NODE_COMPUTE] = "true"
    await node.then(1)
    assert node.pid and node.state.compute == "ready"
    node.task.cancel()
    await node.then(1)
    assert node.pid is None


@virtual_time
async def test_the_label_alone_does_nothing(monkeypatch):
    node = Node(monkeypatch, enabled=False)
    await node.then(1)
    assert (node.pid, node.state.compute) == (None, None)


@virtual_time
async def test_only_an_arbiter_that_keeps_failing_closes_the_node(monkeypatch):
    node = Node(monkeypatch)
    node.error = "the arbiter failed"
    await node.then(1)
    assert node.state.compute == "ready"
    await node.then(2)
    assert node.state.compute == "the arbiter failed"
    node.error = None
    await node.then(1)
    assert node.state.compute == "ready"


@virtual_time
async def test_a_new_arbiter_neither_lowers_a_counter_nor_makes_up_launches(monkeypatch):
    node = Node(monkeypatch)
    node.add("a", compute=ComputeGrant(percent=30))
    await node.then(1, launches=7)
    await node.then(1, waited_seconds=0.4)
    node.pid = 2
    await node.then(1, waited_seconds=0, launches=0)
    assert not node.launched
    await node.then(1, waited_seconds=0.1, launches=1)
    assert node.control.waiting["a", "main", "A"].seconds == pytest.approx(0.5)
    assert node.launched == {("a", "main")}


@pytest.mark.parametrize("hook", ["absent", "uncontrolled", "damaged"])
@virtual_time
async def test_a_container_that_takes_no_turns_voids_its_card_while_it_does(monkeypatch, hook):
    node = Node(monkeypatch)
    node.add("a", compute=ComputeGrant(percent=30))
    await node.then(5, control=hook)
    assert not node.state.uncontrolled
    await node.then(30)
    assert list(node.state.uncontrolled) == ["A"]
    assert [(news.reason, news.about.name) for news in node.news] == [
        ("GPUComputeUncontrolled", "a")
    ]
    await node.then(1, control="controlled")
    assert not node.state.uncontrolled


@virtual_time
async def test_a_void_card_stays_so_until_the_next_agent_could_have_seen_why(monkeypatch):
    node = Node(monkeypatch, Inventory((Gpu("A", 0, "T4", 16000, uncontrolled="why"),)))
    await node.then(12)
    assert node.state.uncontrolled == {"A": "why"}
    await node.then(5)
    assert not node.state.uncontrolled


@pytest.mark.parametrize(
    ("charged", "watched", "sampled", "overran"),
    [(0.1, 1, 0.6, True), (0.3, 1, 0.45, False), (0, 0, 1, False), (0.1, 1, None, False)],
)
def test_use_far_beyond_the_charge_is_found_after_five_minutes(charged, watched, sampled, overran):
    conduct, growth = Conduct(), TimeAccount("a/main", "A", "controlled", 1, charged, 0, watched)
    for _ in range(300):
        assert conduct.fault is None
        conduct.observe(growth, 1, True, sampled)
    assert bool(conduct.fault) == overran
