"""A cluster changes at random while events are late, repeated or lost, and the ledger restarts.

The checks read the cluster's own objects, and share no arithmetic with the ledger.
"""

from collections import Counter, deque
from dataclasses import replace

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from gpushare.model.grant import Grant
from gpushare.model.node import NamespaceFacts
from gpushare.placement.decide import check_grant, choose, plan_grant
from gpushare.placement.preemption.plan import plan_preemption
from gpushare.placement.quotas import quota_use
from tests.unit.placement.builders import GI, NOW, ask, cluster, gpu, node, pod, pool, quota
from tests.unit.placement.test_compute import dividing, share

MOST_PODS = 3
NODES = {
    "a": dividing(node("a", 16, 16, nics=[100, 100], labels={"rack": "a"})),
    "b": node("b", gpu(40, "H100"), gpu(16, outside_mib=30)),
    "c": dividing(node("c", 24, nics=[200])),
}
QUOTA = quota(
    gpuMemory="48Gi",
    rdmaBandwidth=250,
    models={"H100": "24Gi"},
    namespaceSelector={"matchLabels": {"dept": "ml"}},
)
FIXED = [
    QUOTA,
    pool("lab", "a", namespaces=["nlp", "web"], spillOver=True),
    NamespaceFacts("nlp", {"dept": "ml"}),
    NamespaceFacts("vision", {"dept": "ml"}),
    NamespaceFacts("web"),
]
ASKS = [
    [4], [7], [12], [20], [ask(percent=50)], [ask(percent=100)], [ask(6, count=2)], [5, 9],
    [ask(3, gbps=80)], [ask(gbps=150)], [ask(3, kind="sidecar"), ask(10, kind="init"), 6],
    [share(60)], [share(35), 2], [share(limit=20)], [share(30, kind="init"), share(45), share(40)],
]  # fmt: skip
anyone = st.integers(0, 99)


def peak(grant, amounts):
    """The most in use while each init container runs, and while the rest do."""
    most, lasting = Counter(), Counter()
    for container in grant.containers:
        now = lasting + Counter(amounts(container))
        most |= now
        lasting = lasting if container.kind == "init" else now
    return most


def view(ledger):
    indexes = ledger.cards_by_zone, ledger.pods_by_priority
    return dict(ledger.nodes), quota_use(ledger, QUOTA.name), indexes


class Cluster(RuleBasedStateMachine):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen
        self.nodes, self.pods = dict(NODES), {}
        self.events = deque()
        self.last = None
        self.broken = False
        self.now = 0
        self.made = 0
        self.ledger = self.rebuilt()

    def rebuilt(self):
        return cluster(*self.pods.values(), *FIXED, *self.nodes.values(), maxPodsPerGpu=MOST_PODS)

    def write(self, facts):
        self.pods[facts.uid] = facts
        self.events.append(("set_pod", facts))

    def pick(self, number, pods):
        pods = list(pods)
        return pods[number % len(pods)] if pods else None

    @initialize(pods=st.lists(st.tuples(anyone, anyone), min_size=6, max_size=14))
    def start_busy(self, pods):
        for shape, team in pods:
            self.create(shape, team)
            self.deliver(9)
            self.schedule(team, "bind")

    @rule(shape=anyone, team=anyone)
    def create(self, shape, team):
        self.made += 1
        namespace = ["nlp", "vision", "web"][team % 3]
        asks = ASKS[shape % len(ASKS)]
        self.write(pod(*asks, name=f"p{self.made}", namespace=namespace, cpu=1, priority=team % 4))

    @rule(number=anyone, then=st.sampled_from(["bind", "bind", "stall"]))
    def schedule(self, number, then):
        waiting = self.pick(number, self.ledger.waiting())
        if waiting is None or self.broken:
            return
        choice = choose(self.ledger, waiting, list(NODES))
        assert sorted([*choice.ranking(), *choice.refusals()]) == list(NODES)
        if choice.best is None:
            causes = {refusal.cause for refusal in choice.refusals().values()}
            if all(c.runs_alone and not c.compute for c in waiting.request.containers):
                assert causes.isdisjoint({"compute", "no-compute"})
            self.seen.update(causes)
            self.preempt(waiting)
            return
        grant = plan_grant(self.ledger, waiting, choice.best, NOW)
        assert isinstance(grant, Grant)
        assert check_grant(self.ledger, waiting, choice.best, grant) is None
        self.ledger.reserve(waiting, choice.best, grant, until=self.now + 2)
        if then == "bind":
            self.bind_reserved(waiting.uid)

    def preempt(self, waiting):
        if plan := plan_preemption(self.ledger, waiting, list(NODES), []):
            assert all(victim.priority < waiting.priority for victim in plan.victims)
            with self.ledger.trial(remove=[victim.uid for victim in plan.victims]):
                grant = plan_grant(self.ledger, waiting, plan.node, NOW)
            assert isinstance(grant, Grant)
            self.ledger.reserve(waiting, plan.node, grant, until=self.now + 2)
            self.seen["preemption"] += 1

    @rule(number=anyone)
    def bind(self, number):
        held = (p for p in self.ledger.waiting() if self.ledger.reservation(p.uid))
        if (waiting := self.pick(number, held)) and not self.broken:
            self.bind_reserved(waiting.uid)

    def bind_reserved(self, uid):
        waiting, name, grant, _ = self.ledger.reservation(uid)
        current = self.pods.get(uid)
        if (
            current
            and not current.node
            and plan_grant(self.ledger, waiting, name, NOW, grant) == grant
        ):
            self.check_compute(waiting, self.ledger.nodes[name], grant)
            self.write(replace(current, node=name, grant=grant))
            # The scheduler knows of its own write before any event tells it.
            self.ledger.set_pod(self.pods[uid])
            self.seen["bind"] += 1

    def check_compute(self, waiting, state, grant):
        """At the bind, as later pods are free to void a guarantee once control is turned off."""
        if state.facts.inventory.compute is None:
            assert not any(c.compute for c in (*waiting.request.containers, *grant.containers))
            return
        others = [
            c for p in self.pods.values() if p.grant and not p.finished for c in p.grant.containers
        ]
        everyone = [*others, *grant.containers]
        promised = {c.gpus[0].uuid for c in everyone if c.compute and c.compute.guaranteed}
        loose = {g.uuid for c in everyone if c.hooked and not c.controlled for g in c.gpus}
        for asked, got in zip(waiting.request.containers, grant.containers, strict=True):
            if asked.compute and asked.compute.percent:
                assert got.compute.percent == asked.compute.percent
                assert got.gpus[0].uuid not in loose
                self.seen["guarantee"] += 1
            if got.hooked and not got.controlled:
                assert promised.isdisjoint(g.uuid for g in got.gpus)

    @rule(number=anyone, how=st.sampled_from(["terminating", "finished", "deleted"]))
    def end(self, number, how):
        if facts := self.pick(number, self.pods.values()):
            if how == "deleted":
                del self.pods[facts.uid]
                self.events.append(("remove_pod", facts.uid))
            elif facts.node:
                self.write(replace(facts, **{how: True}))

    @rule(name=st.sampled_from(list(NODES)))
    def remove_or_restore_node(self, name):
        if self.nodes.pop(name, None):
            self.events.append(("remove_node", name))
        else:
            self.nodes[name] = NODES[name]
            self.events.append(("set_node", NODES[name]))

    @rule(divides=st.booleans())
    def switch_compute(self, divides):
        if "c" in self.nodes:
            self.nodes["c"] = dividing(NODES["c"], "ready" if divides else None)
            self.events.append(("set_node", self.nodes["c"]))

    @rule(count=st.integers(1, 9))
    def deliver(self, count):
        for _ in range(min(count, len(self.events))):
            self.last = self.events.popleft()
            self.repeat()

    @rule()
    def repeat(self):
        if self.last:
            getattr(self.ledger, self.last[0])(self.last[1])

    @rule()
    def lose_events(self):
        self.broken |= bool(self.events)
        self.events.clear()

    @rule()
    def list_again(self):
        for uid in self.ledger.pods.keys() - self.pods.keys():
            self.ledger.remove_pod(uid)
        for name in self.ledger.nodes.keys() - self.nodes.keys():
            self.ledger.remove_node(name)
        for facts in self.pods.values():
            self.ledger.set_pod(facts)
        for facts in self.nodes.values():
            self.ledger.set_node(facts)
        self.events.clear()
        self.last, self.broken = None, False

    @rule()
    def restart(self):
        self.ledger = self.rebuilt()
        self.list_again()

    @rule()
    def time_passes(self):
        self.now += 1
        self.ledger.expire(self.now)

    @invariant()
    def nothing_is_overbooked(self):
        mib, gbps, pods, ours = Counter(), Counter(), Counter(), Counter()
        compute = Counter()
        holders = [p for p in self.pods.values() if p.grant and not p.finished]
        for p in holders:
            gpus = peak(p.grant, lambda c: {g.uuid: g.memory_mib for g in c.gpus})
            nics = peak(p.grant, lambda c, p=p: {(p.node, n.name): n.gbps for n in c.nics})
            mib, gbps, pods = mib + gpus, gbps + nics, pods + Counter(gpus.keys())
            compute += peak(
                p.grant, lambda c: {g.uuid: c.compute.percent for g in c.gpus if c.compute}
            )
            if p.namespace != "web":
                ours.update(all=gpus.total(), h100=gpus["b/0"], gbps=nics.total())
            assert (p.namespace, p.node) != ("vision", "a")
        for name, facts in NODES.items():
            assert all(mib[g.uuid] <= g.memory_mib - g.outside_mib for g in facts.inventory.gpus)
            assert all(gbps[name, n.name] <= n.gbps for n in facts.inventory.nics)
        assert max(compute.values(), default=0) <= 100
        assert max(pods.values(), default=0) <= MOST_PODS
        whole = (g for p in holders for c in p.grant.containers if c.whole for g in c.gpus)
        assert all(pods[g.uuid] == 1 for g in whole)
        assert ours <= Counter(all=48 * GI, h100=24 * GI, gbps=250)

    @invariant()
    def the_ledger_equals_one_rebuilt_from_the_objects(self):
        """From the cluster's when no event is outstanding, and otherwise from those it was told."""
        told = self.ledger
        if self.events or self.broken:
            nodes = (state.facts for state in told.nodes.values())
            fresh = cluster(*told.pods.values(), *FIXED, *nodes, maxPodsPerGpu=MOST_PODS)
        else:
            fresh = self.rebuilt()
        for held in filter(None, map(told.reservation, told.pods)):
            fresh.reserve(*held)
        assert view(told) == view(fresh)
        assert told.pods == fresh.pods
        assert {p.uid for p in told.waiting()} == {p.uid for p in fresh.waiting()}
        assert told.scores.policy.mix.counts == fresh.scores.policy.mix.counts
        # The arrays and kept costs must offer every node that the exact search accepts.
        probe = pod(7, name="probe", namespace="web")
        fitting = NODES.keys() - choose(told, probe, list(NODES)).refusals().keys()
        assert set(choose(told, probe, list(NODES)).ranking()) == fitting


def test_no_history_overbooks_or_leaves_the_ledger_unlike_a_rebuilt_one():
    seen = Counter()
    options = settings(
        max_examples=100,
        stateful_step_count=50,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(lambda: Cluster(seen)), settings=options)
    # The histories must reach the limits, or the checks prove nothing.
    assert seen.keys() >= {"bind", "preemption", "quota", "pool", "memory", "rdma"}
    assert seen.keys() >= {"guarantee", "compute", "no-compute"}
