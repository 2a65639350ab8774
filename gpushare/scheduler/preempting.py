"""Carries out preemption plans, and holds the freed room for the pod that it was freed for."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json, pod_path
from gpushare.kube.events import Recorder, pod_reference
from gpushare.kube.watch import Mirror, follow
from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.model.selector import Selector
from gpushare.placement.fairness.assigning import Reach
from gpushare.placement.fairness.order import Party
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import paced
from gpushare.placement.preemption.across import Clearance, plan_clearance
from gpushare.placement.preemption.plan import DisruptionBudget, Preemption, plan_preemption
from gpushare.placement.quotas import guarantees_over
from gpushare.placement.refusal import Refusal
from gpushare.placement.waiting import likeness
from gpushare.scheduler.fencing import touch
from gpushare.scheduler.refusal_cache import Memo
from gpushare.scheduler.reservations import HOLD_SECONDS, Reservations

log = logging.getLogger(__name__)

# Victims that take longer than this to leave are taken to be stuck.
_PATIENCE_SECONDS = 600
_SHUN_SECONDS = 120
_LOST_NODE_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")

# What victims are told: all the same, or each its own.
_Why = str | Callable[[PodFacts], str]


class Preemptor:
    def __init__(
        self,
        api: Client,
        ledger: Ledger,
        reservations: Reservations,
        events: Recorder,
        patience: Patience,
    ) -> None:
        self._api, self._ledger, self._reservations, self._events = (
            api,
            ledger,
            reservations,
            events,
        )
        self._patience = patience
        self._budgets = Mirror()
        self._hopeless: Memo[Preemption | None] = Memo(keeps=lambda plan: plan is None)
        # By the UID of the pod that room is being made for.
        self._under_way: dict[str, Preemption] = {}
        self._give_up_at: dict[str, float] = {}
        # Nodes where making room has just failed, and until when others are tried instead.
        self._shunned: dict[str, float] = {}

    def under_way(self, pod: PodFacts) -> Preemption | None:
        """The plan whose victims have yet to leave. Until they have, nobody else is evicted."""
        plan = self._under_way.get(pod.uid)
        if plan is None or self._is_lost(plan.node):
            return None
        return plan if self._ledger.reservation(pod.uid) and self._remaining(plan) else None

    def has_claim(self, pod: PodFacts) -> bool:
        """Whether room is held for it that victims are leaving, or have left."""
        return pod.uid in self._under_way

    def forget(self, pod: PodFacts) -> None:
        self._under_way.pop(pod.uid, None)
        self._give_up_at.pop(pod.uid, None)

    def claim(
        self,
        pod: PodFacts,
        nodes: Sequence[str],
        required: Mapping[str, Collection[str]] | None = None,
    ) -> Preemption | None:
        """Plans, and holds the room. The caller sees to it that the victims go."""
        if not pod.may_preempt or not self._budgets.current:
            return None
        budgets = self._read_budgets()
        nodes = [node for node in paced(nodes) if not self._is_avoided(node)]
        with self._patience.yielding([pod]):
            plan = self._hopeless.recall(
                (likeness(pod), frozenset(nodes), required is None),
                lambda: plan_preemption(self._ledger, pod, nodes, budgets, required=required or {}),
            )
        if plan is None or not plan.victims or plan.budget_violations:
            return None
        with self._ledger.trial(remove=[victim.uid for victim in plan.victims]):
            grant = self._reservations.plan(pod, plan.node)
        if isinstance(grant, Refusal):
            return None
        self._begin(pod, plan, grant)
        return plan

    async def make_room(self, pod: PodFacts, nodes: Sequence[str]) -> Preemption | None:
        """For when only we refuse the nodes, so kube-scheduler sees no reason to preempt."""
        plan = self.claim(pod, nodes)
        if plan is None:
            return None
        if await self.evict(plan.victims, f"Preempted by pod {pod.uid} on node {plan.node}"):
            return plan
        await self._give_up(pod, plan)
        return None

    def plan_clearance(
        self, party: Party, reach: Reach, idle: Collection[str] | None = None
    ) -> Clearance | None:
        def within(pod: PodFacts) -> list[str]:
            return [node for node in reach(pod) if node not in avoided]

        if not self._budgets.current:
            return None
        avoided = set(filter(self._is_avoided, self._ledger.nodes))
        return plan_clearance(
            self._ledger, party, within, self._read_budgets(), self._is_avoided, idle
        )

    async def clear(
        self, clearance: Clearance, why: _Why | None = None, reason: str = "Preempted"
    ) -> None:
        """Call it straight after planning, as it holds the room without another look."""
        plans = [Preemption(at.node, tuple(clearance.victims), 0) for at in clearance.room]
        for at, plan in zip(clearance.room, plans, strict=True):
            self._begin(at.pod, plan, at.grant)
        pod, node, _ = clearance.room[0]
        message = f"Preempted by pod {pod.uid} on node {node}"
        if clearance.reclaims:
            quota = guarantees_over(self._ledger, pod.namespace)[0].owner
            message += f': quota "{quota}" is within its guarantee, and took back borrowed room'
        if not await self.evict(clearance.victims, why or message, reason):
            for at, plan in zip(clearance.room, plans, strict=True):
                await self._give_up(at.pod, plan)

    async def evict(self, pods: Sequence[PodFacts], why: _Why, reason: str = "Preempted") -> bool:
        victims = [victim for victim in pods if not victim.terminating]
        messages = [why if isinstance(why, str) else why(victim) for victim in victims]
        try:
            # The trial run keeps one guarded victim from making the others' eviction pointless.
            await asyncio.gather(*(self._evict(victim, dryRun="All") for victim in victims))
            await asyncio.gather(*(self._evict(victim) for victim in victims))
        except ApiError as error:
            log.warning("pods were not evicted (%s): %s", messages[0], error)
            return False
        for victim, message in zip(victims, messages, strict=True):
            about = pod_reference(victim.namespace, victim.name, victim.uid)
            await self._events.record(about, reason, message, "Normal")
        return True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                follow(self._api, "/apis/policy/v1/poddisruptionbudgets", self._budgets)
            )
            tasks.create_task(self._renew_holds())

    def _begin(self, pod: PodFacts, plan: Preemption, grant: Grant) -> None:
        self._reservations.hold(pod, plan.node, grant)
        self._under_way[pod.uid] = plan
        self._give_up_at[pod.uid] = time.monotonic() + _PATIENCE_SECONDS

    def _read_budgets(self) -> list[DisruptionBudget]:
        return [_read_budget(budget) for budget in self._budgets.objects.values()]

    def _is_avoided(self, node: str) -> bool:
        return node in self._shunned or self._is_lost(node)

    async def _renew_holds(self) -> NoReturn:
        while True:
            await asyncio.sleep(HOLD_SECONDS / 4)
            now = time.monotonic()
            self._shunned = {node: until for node, until in self._shunned.items() if until > now}
            for uid, plan in list(self._under_way.items()):
                held = self._ledger.reservation(uid)
                if held is None:
                    self._under_way.pop(uid, None)
                    self._give_up_at.pop(uid, None)
                elif self._under_way.get(uid) is not plan:
                    continue
                elif now > self._give_up_at[uid] or self._is_lost(plan.node):
                    await self._give_up(held.pod, plan)
                elif any(victim.terminating for victim in self._remaining(plan)):
                    self._reservations.hold(held.pod, held.node, held.grant)

    async def _give_up(self, pod: PodFacts, plan: Preemption) -> None:
        for node in {victim.node or plan.node for victim in self._remaining(plan)} or {plan.node}:
            self._shunned[node] = time.monotonic() + _SHUN_SECONDS
        self.forget(pod)
        self._reservations.release_hold(pod.uid)
        # This wakes it if we refused it. Otherwise kube-scheduler does, within five minutes.
        with contextlib.suppress(ApiError):
            await touch(self._api, pod.namespace, pod.name)

    def _is_lost(self, name: str) -> bool:
        """Its victims will stay terminating."""
        node = self._ledger.nodes.get(name)
        return node is None or any(taint["key"] in _LOST_NODE_TAINTS for taint in node.facts.taints)

    def _remaining(self, plan: Preemption) -> list[PodFacts]:
        pods = self._ledger.pods
        return [pods[victim.uid] for victim in plan.victims if victim.uid in pods]

    async def _evict(self, victim: PodFacts, **params: str) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": victim.namespace, "name": victim.name},
            "deleteOptions": {"preconditions": {"uid": victim.uid}},
        }
        try:
            await self._api.create(
                f"{pod_path(victim.namespace, victim.name)}/eviction", eviction, **params
            )
        except ApiError as error:
            if error.status != 404:
                raise


def _read_budget(budget: Json) -> DisruptionBudget:
    selector = budget["spec"].get("selector")
    return DisruptionBudget(
        budget["metadata"]["namespace"],
        None if selector is None else Selector.model_validate(selector),
        (budget.get("status") or {}).get("disruptionsAllowed", 0),
    )
