"""kube-scheduler's extender verbs: filter, prioritize, preempt and bind."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, cast

from pydantic import BaseModel, Field

from gpushare.kube.client import ApiError, Client, Json, pod_path
from gpushare.kube.volume_claims import claim_names
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.grant import Grant
from gpushare.model.objects import Pod, PodSpec
from gpushare.model.pod import PodFacts, containers_in_order, has_soft_preferences
from gpushare.placement.decide import choose
from gpushare.placement.fairness.guarantees import Rights
from gpushare.placement.fairness.order import party_of
from gpushare.placement.fairness.reasons import KEPT, NOT_ITS_TURN, SET_ASIDE, gang_refusal
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import paced
from gpushare.placement.refusal import Refusal
from gpushare.placement.waiting import likeness
from gpushare.scheduler.bodies import parse, parse_pod, reading_pod
from gpushare.scheduler.metrics import Metrics
from gpushare.scheduler.preempting import Preemptor
from gpushare.scheduler.refusal_cache import Memo
from gpushare.scheduler.requeue import Waiting
from gpushare.scheduler.reservations import Reservations
from gpushare.scheduler.turns import Turns
from gpushare.scheduler.volumes import VolumeWaits

_TOP_SCORE = 10
_CHOICE_WAIT_SECONDS = 0.25
_BIND_ATTEMPTS = 3
_PASSED_KEPT = 4096
_COUNTED = {"cpu", "memory", names.GPU_MEMORY, names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS}


class _NodesArgs(BaseModel):
    pod: Json = Field(alias="Pod")
    nodes: list[str] = Field(alias="NodeNames")


class _Victim(BaseModel):
    uid: str = Field(alias="UID")


class _Victims(BaseModel):
    pods: list[_Victim] | None = Field(alias="Pods")


class _PreemptArgs(BaseModel):
    pod: Json = Field(alias="Pod")
    victims: dict[str, _Victims] = Field(alias="NodeNameToMetaVictims")


class _BindArgs(BaseModel):
    name: str = Field(alias="PodName", pattern=r"^[a-z0-9][a-z0-9.-]*$")
    namespace: str = Field(alias="PodNamespace", pattern=r"^[a-z0-9-]+$")
    uid: str = Field(alias="PodUID")
    node: str = Field(alias="Node")


class Extender:
    def __init__(
        self,
        api: Client,
        ledger: Ledger,
        reservations: Reservations,
        preemptor: Preemptor,
        waiting: Waiting,
        turns: Turns,
        volumes: VolumeWaits,
        metrics: Metrics,
    ) -> None:
        self._api, self._ledger, self._reservations = api, ledger, reservations
        self._preemptor, self._waiting, self._metrics = preemptor, waiting, metrics
        self._turns, self._volumes = turns, volumes
        # The bind verb names only the pod, so what filter saw saves reading it again.
        self._passed: OrderedDict[str, tuple[PodFacts, str]] = OrderedDict()
        # The pod whose node kube-scheduler is choosing, and a signal that it has.
        self._undecided: tuple[str, asyncio.Event] | None = None
        self._refusals: Memo[Mapping[str, Refusal]] = Memo()
        self._gang_refusals: Memo[Refusal] = Memo()

    async def filter(self, body: Any) -> Json:
        # 1. Read the pod.
        args = parse(_NodesArgs, body)
        pod, version = parse_pod(args.pod)
        if not pod.asks:
            return {"NodeNames": args.nodes}
        if pod.problem:
            return {"FailedAndUnresolvableNodes": dict.fromkeys(args.nodes, _escaped(pod.problem))}
        with reading_pod():
            claims = claim_names(cast(Pod, args.pod))
            leave_choice = has_soft_preferences(cast(Pod, args.pod))

        # 2. Wait until this replica leads, and the ledger holds every earlier decision.
        await self._await_last_choice()
        try:
            await self._reservations.prepare(pod)
        except GpushareError as error:
            return {"Error": _escaped(str(error))}

        # 3. Room that has come free goes to the pods that wait, in their order.
        self._turns.catch_up()

        # 4. Choose a node and reserve room there. placement/evaluation.py has the rules.
        with self._metrics.decision_seconds.time():
            passed, refusals = self._place(pod, args.nodes, leave_choice)
            make_way = self._turns.swap_in_gang if pod.gang else self._turns.take_from_lower
            if not passed and make_way(pod, args.nodes):
                passed, refusals = self._place(pod, args.nodes, leave_choice)

        # 5. With no node, say why, and preempt if that would help.
        if not passed:
            return await self._refuse(pod, refusals)

        # 6. Remember the pod for its bind.
        self._turns.accept(pod)
        self._waiting.accept(pod)
        self._volumes.expect(pod, claims)
        self._preemptor.forget(pod)
        self._passed[pod.uid] = (pod, version)
        if len(self._passed) > _PASSED_KEPT:
            self._passed.popitem(last=False)
        return {"NodeNames": passed}

    async def prioritize(self, body: Any) -> list[Json]:
        args = parse(_NodesArgs, body)
        pod, _ = parse_pod(args.pod)
        ranking = choose(self._ledger, pod, args.nodes).ranking() if pod.request else []
        # Each doubling of rank costs a point, so the best node stands alone at the top.
        scores = {node: max(0, _TOP_SCORE - rank.bit_length()) for rank, node in enumerate(ranking)}
        return [{"Host": node, "Score": scores.get(node, 0)} for node in args.nodes]

    async def preempt(self, body: Any) -> Json:
        """kube-scheduler chose victims by node totals. Ours free one GPU, or there are none."""
        args = parse(_PreemptArgs, body)
        pod, _ = parse_pod(args.pod)
        theirs = {node: [v.uid for v in found.pods or ()] for node, found in args.victims.items()}
        if not pod.asks:
            sent = body["NodeNameToMetaVictims"]
            return {"NodeNameToMetaVictims": {n: sent[n] for n in self._sparing(pod, theirs)}}
        try:
            await self._reservations.prepare(pod)
        except GpushareError:
            return {"NodeNameToMetaVictims": {}}
        plan = None
        if pod.request and self._may_preempt(pod) and not self._preemptor.under_way(pod):
            # If we need no victim on a node, its obstacle is one that we cannot see.
            fitting = set(choose(self._ledger, pod, list(theirs)).ranking())
            with reading_pod():
                blind = _needs_more_than_we_count(args.pod["spec"])
            required = {
                node: uids
                for node, uids in theirs.items()
                if blind or (node in fitting and self._has_cpu_and_memory(node, pod))
            }
            plan = self._preemptor.claim(pod, list(theirs), required)
        if plan is None:
            return {"NodeNameToMetaVictims": {}}
        victims = {"Pods": [{"UID": v.uid} for v in plan.victims], "NumPDBViolations": 0}
        return {"NodeNameToMetaVictims": {plan.node: victims}}

    async def bind(self, body: Any) -> Json:
        args = parse(_BindArgs, body)
        try:
            await self._await_gang(args)
            await self._bind(args)
        except GpushareError as error:
            self._reservations.release_hold(args.uid)
            self._metrics.binds.labels("refused").inc()
            return {"Error": _escaped(str(error))}
        finally:
            self._choice_made(args.uid)
        self._metrics.binds.labels("bound").inc()
        return {}

    def _sparing(self, pod: PodFacts, victims: Mapping[str, list[str]]) -> list[str]:
        """The nodes where no victim is within another quota's guarantee."""
        rights, pods = Rights(self._ledger, [pod]), self._ledger.pods
        return [
            node
            for node, uids in victims.items()
            if not any(rights.must_spare(pods[uid]) for uid in uids if uid in pods)
        ]

    def _may_preempt(self, pod: PodFacts) -> bool:
        """Room is made for a gang as a whole, and a pod whose turn it is has some."""
        return not pod.gang and not self._turns.has(pod)

    async def _await_gang(self, args: _BindArgs) -> None:
        """Its members are bound only once kube-scheduler has accepted them all."""
        pod = self._passed[args.uid][0] if args.uid in self._passed else None
        pod = pod or self._ledger.pods.get(args.uid)
        if pod and pod.gang:
            grant = self._reservations.plan(pod, args.node)
            if isinstance(grant, Refusal):
                raise GpushareError(grant.message)
            self._reservations.hold(pod, args.node, grant)
            self._choice_made(pod.uid)
            await self._turns.await_gang(pod)

    def _has_cpu_and_memory(self, name: str, pod: PodFacts) -> bool:
        node = self._ledger.nodes[name]
        return node.free_cpu_milli >= pod.cpu_milli and node.free_ram_mib >= pod.ram_mib

    def _place(
        self, pod: PodFacts, nodes: list[str], leave_choice: bool
    ) -> tuple[list[str], Mapping[str, Refusal]]:
        if pod.gang and not self._turns.has(pod):
            return [], dict.fromkeys(nodes, self._gang_refusal(pod))
        held = self._ledger.reservation(pod.uid)
        # Room that was freed for this pod is used, although another node may score better by now.
        stays = held and held.node in nodes and not (leave_choice and self._turns.has(pod))
        with self._turns.patience.yielding([pod]):
            choice = choose(self._ledger, pod, [held.node]) if held and stays else None
            if choice is None or choice.best is None:
                choice = choose(self._ledger, pod, nodes)
            ranking = choice.ranking() if leave_choice else []
        if choice.best is None:
            return [], self._refusals.recall(
                (likeness(pod), held and pod.uid, frozenset(nodes)),
                lambda: self._yielded(pod, nodes) | choice.refusals(),
            )
        if len(ranking) > 1:
            self._undecided = (pod.uid, asyncio.Event())
            return ranking, {}
        # This runs once the answer is on its way, so kube-scheduler does not wait for it.
        asyncio.get_running_loop().call_soon(self._hold, pod, choice.best)
        return [choice.best], {}

    def _yielded(self, pod: PodFacts, nodes: list[str]) -> dict[str, Refusal]:
        """For the nodes on which it would fit, but for room that is due to other pods."""
        usage, kept = self._ledger.usage, list(self._turns.patience.kept.against([pod]))
        quotas = {quota.name for quota in usage.quotas_over(pod.namespace)}
        in_quota = any(q.name in quotas for at in kept for q in usage.quotas_over(at.pod.namespace))
        there = {at.node for at in kept}
        return {node: KEPT if in_quota or node in there else SET_ASIDE for node in nodes}

    def _gang_refusal(self, pod: PodFacts) -> Refusal:
        def work_out() -> Refusal:
            return gang_refusal(self._ledger, pod, party_of(self._ledger, pod)) or NOT_ITS_TURN

        return self._gang_refusals.recall(pod.gang, work_out)

    def _hold(self, pod: PodFacts, node: str) -> None:
        """Binding is asynchronous, so the next pod's filter may come before this pod's bind."""
        grant = self._reservations.plan(pod, node)
        if not isinstance(grant, Refusal):
            self._reservations.hold(pod, node, grant)

    async def _refuse(self, pod: PodFacts, refusals: Mapping[str, Refusal]) -> Json:
        self._waiting.refuse(pod, refusals)
        self._volumes.forget(pod)
        self._ledger.lines.refuse(pod.uid)
        hopeful = {node: _escaped(r.message) for node, r in paced(refusals.items()) if r.resolvable}
        plan = self._preemptor.under_way(pod)
        if plan is None and self._may_preempt(pod):
            self._reservations.release_hold(pod.uid)
            plan = await self._preemptor.make_room(pod, list(hopeful)) if hopeful else None
        if plan and plan.node in hopeful:
            hopeful[plan.node] += " (room is held while preempted pods stop)"
        hopeless = {
            node: _escaped(r.message) for node, r in paced(refusals.items()) if not r.resolvable
        }
        return {"NodeNames": [], "FailedNodes": hopeful, "FailedAndUnresolvableNodes": hopeless}

    async def _await_last_choice(self) -> None:
        """No room can be held before the node is known, and its bind is a moment away."""
        if self._undecided:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._undecided[1].wait(), _CHOICE_WAIT_SECONDS)
            self._undecided = None

    def _choice_made(self, uid: str) -> None:
        if self._undecided and self._undecided[0] == uid:
            self._undecided[1].set()

    async def _bind(self, args: _BindArgs) -> None:
        known = self._passed.pop(args.uid, None)
        pod, version = known or await self._read(args)
        for attempts_left in reversed(range(_BIND_ATTEMPTS)):
            if pod.uid != args.uid or pod.node or pod.problem:
                raise GpushareError(pod.problem or "the pod was replaced or is bound already")
            grant = await self._book(pod, args.node)
            try:
                await self._send_binding(pod, version, args.node, grant)
                return
            except ApiError as error:
                if error.status == 409:
                    # Most often a harmless change to the pod since it was read. But when etcd
                    # restarts, a Binding can land and then be refused for its own change.
                    pod, version = await self._read(args)
                    if pod.uid == args.uid and pod.node == args.node:
                        return
                if 400 <= error.status < 500 and grant:
                    self._reservations.take_back(args.uid, grant)
                if error.status != 409 or not attempts_left:
                    raise

    async def _read(self, args: _BindArgs) -> tuple[PodFacts, str]:
        return parse_pod(await self._api.get(pod_path(args.namespace, args.name)))

    async def _book(self, pod: PodFacts, node: str) -> Grant | None:
        if not pod.request:
            return None
        grant = await self._reservations.grant(pod, node)
        self._choice_made(pod.uid)
        if isinstance(grant, Refusal):
            raise GpushareError(grant.message)
        return grant

    async def _send_binding(
        self, pod: PodFacts, version: str, node: str, grant: Grant | None
    ) -> None:
        metadata: Json = {"name": pod.name, "uid": pod.uid}
        if grant:
            annotations = grant.annotations(self._ledger.nodes[node].cdi_kind)
            metadata |= {"resourceVersion": version, "annotations": annotations}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        await self._api.create(f"{pod_path(pod.namespace, pod.name)}/binding", binding)


def _escaped(message: str) -> str:
    """kube-scheduler uses the message as the format string of its event."""
    return message.replace("%", "%%")


def _needs_more_than_we_count(spec: PodSpec) -> bool:
    """Then kube-scheduler's victims may be in the way for reasons that the ledger cannot see."""
    containers = [container for _, container in containers_in_order(spec)]
    return bool(
        (spec.get("affinity") or {}).get("podAntiAffinity")
        or spec.get("topologySpreadConstraints")
        or any(v.keys() & {"persistentVolumeClaim", "ephemeral"} for v in spec.get("volumes") or ())
        or any(port.get("hostPort") for c in containers for port in c.get("ports") or ())
        or any(set((c.get("resources") or {}).get("requests") or ()) - _COUNTED for c in containers)
    )
