"""Resizes race binds while writes are late or lost, watches lag and leaders change.

The check reads the API server's own history, and shares no arithmetic with the ledger.
"""

import asyncio
import contextlib
import itertools
import os
from collections import Counter

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from gpushare.kube.client import ApiError
from gpushare.model import names
from gpushare.model.resize.ask import NewSize, Resize
from tests.cluster.grants import booked
from tests.cluster.many_nodes import GI
from tests.fakes.clock import virtual_time
from tests.fakes.resizing import resizing_node
from tests.fakes.teams import Teams, typed

CARD, QUOTA, RESOURCE_QUOTA = 16, 14, 12
EXAMPLES = int(os.environ.get("GPUSHARE_TEST_HISTORIES", "12"))
TEAMS = ["free", "free", "capped", "counted"]

picks = st.integers(0, 99)
submissions = st.tuples(st.just("submit"), st.sampled_from(TEAMS), st.sampled_from([2, 4, 7]))
fates = st.sampled_from(["arrives", "arrives", "lose", "lose_answer"])
resizes = st.tuples(st.just("resize"), picks, st.sampled_from([2, 5, 9]), fates)
steps = st.tuples(
    st.one_of(
        submissions,
        resizes,
        st.tuples(st.just("race"), picks, st.booleans()),
        st.tuples(st.sampled_from(["end", "touch", "lag"]), picks),
        st.tuples(st.sampled_from(["fail_over", "deliver"])),
    ),
    st.sampled_from([0, 0.2, 1]),
)


class Race:
    def __init__(self, teams, seen):
        self.teams, self.seen = teams, seen
        self._serial, self._lost = itertools.count(), []

    def _pick(self, number):
        placed = sorted(self.teams.placed())
        return self.teams.pods[placed[number % len(placed)]] if placed else None

    async def submit(self, namespace, gi):
        self.teams.observe()
        own = (
            p.request.containers[0] for p in self.teams.pods.values() if p.namespace == namespace
        )
        # As Kubernetes would, by the sizes that pods were created with.
        if namespace != "counted" or sum(c.gpu_memory_mib for c in own) / GI + gi <= RESOURCE_QUOTA:
            await self.teams.submit(namespace, typed(f"p{next(self._serial)}", gi), settle=0)

    async def resize(self, number, more, fate):
        """Past the webhook, as if its replica had been behind, so that only the leader checks."""
        if pod := self._pick(number):
            path = self.teams.path(pod.name)
            if fate != "arrives":
                client = self.teams.replica.client
                self._lost.append(client.fault(f"PATCH {path}/status", times=1, **{fate: True}))
            ask = Resize((NewSize("main", sum(pod.grant.gpu_use().values()) + more * GI),), {})
            self.teams.api.patch(path, {"metadata": {"annotations": {names.RESIZE: ask.to_json()}}})

    async def race(self, number, failing_over):
        """A grown grant is on its way while new pods want the same room."""
        if not (pod := self._pick(number)):
            return
        (card,) = pod.grant.gpu_use()
        taken = sum(p.grant.gpu_use().get(card, 0) for p in self.teams.pods.values() if p.grant)
        more = max(1, (CARD - taken // GI + 2) // 2)
        await self.resize(number, more, "lose")
        await self.teams.wait(0.3)
        self.seen["in flight"] += bool(self.teams.replica.server.ledger.resizes.sent)
        for _ in range(2):
            await self.submit("free", more)
        if failing_over:
            await self.fail_over()
        await self.teams.wait(1.5)
        await self.deliver()

    async def end(self, number):
        if pod := self._pick(number):
            await self.teams.end(pod.name, settle=0)

    async def touch(self, number):
        if pod := self._pick(number):
            status = {"status": {"message": str(next(self._serial))}}
            self.teams.api.patch(f"{self.teams.path(pod.name)}/status", status)

    async def lag(self, number):
        self.teams.replica.client.watch_lag = number % 3 * 0.2

    async def fail_over(self):
        await self.teams.fail_over()

    async def deliver(self):
        for fault in self._lost:
            # The rest is lost for good.
            fault.end()
            with contextlib.suppress(IndexError):
                try:
                    fault.deliver()
                    self.seen["landed late"] += 1
                except ApiError as error:
                    self.seen["fenced"] += error.status == 409

    def check_every_version(self):
        pods = {}
        for change in self.teams.api.history:
            if change.kind != "pods":
                continue
            uid = (change.after or change.before)["metadata"]["uid"]
            held = booked([pods[uid]]) if uid in pods else Counter()
            pods.pop(uid, None)
            if change.after:
                pods[uid] = {"status": {}} | change.after
                assert held <= booked([pods[uid]])
                self.seen["grown"] += bool(held) and held < booked([pods[uid]])
            assert max(booked(pods.values()).values(), default=0) <= CARD * GI
            for namespace, most in (("capped", QUOTA), ("counted", RESOURCE_QUOTA)):
                own = (pod for pod in pods.values() if pod["metadata"]["namespace"] == namespace)
                assert booked(own).total() <= most * GI
        for pod in pods.values():
            assert names.RESIZE not in pod["metadata"].get("annotations", {})
        self.seen["refused"] += len(self.teams.events("GPUMemoryResizeRefused"))


def test_no_race_of_resizes_binds_and_failovers_overbooks_or_leaves_an_ask_unanswered():
    seen = Counter()

    @virtual_time
    async def play(script):
        teams = await Teams.running(resizing_node("n", CARD, CARD), patience=10)
        await teams.quota("capped", gpuMemory=f"{QUOTA}Gi")
        hard = {f"requests.{names.GPU_MEMORY}": f"{RESOURCE_QUOTA}Gi"}
        quota = {"metadata": {"name": "gpu"}, "spec": {"hard": hard}}
        teams.api.create("/api/v1/namespaces/counted/resourcequotas", quota)
        race = Race(teams, seen)
        for namespace in TEAMS[1:]:
            await race.submit(namespace, 4)
        await teams.wait(1)
        for (action, *arguments), seconds in script:
            await getattr(race, action)(*arguments)
            await teams.wait(seconds)
        await race.deliver()
        await race.lag(0)
        await asyncio.sleep(20)
        race.check_every_version()

    @seed(1)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=["generate"],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(steps, min_size=10, max_size=20))
    def check(script):
        play(script)

    check()
    print(dict(seen))
    # The histories must reach the hard cases, or the checks prove nothing.
    assert (+seen).keys() == {"grown", "refused", "in flight", "landed late", "fenced"}
