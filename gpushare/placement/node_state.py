"""One node, and what the pods that are bound or reserved there hold."""

import sys
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.grant import Grant
from gpushare.model.inventory import Gpu, Nic
from gpushare.model.node import NodeFacts
from gpushare.model.pod import PodFacts
from gpushare.placement.fit.compute import CardCompute, granted_need
from gpushare.placement.fit.shortfall import POD_LIMIT, Card, Need, on_card, shortfall
from gpushare.placement.tally import tally


@dataclass(slots=True)
class NodeState:
    facts: NodeFacts
    # The names of the pools that select it.
    pools: frozenset[str] = frozenset()
    agent_down: bool = False
    # Both by pod UID. A reserved pod's grant is only here, not in its facts.
    pods: dict[str, PodFacts] = field(default_factory=dict)
    grants: dict[str, Grant] = field(default_factory=dict)
    used_cpu_milli: int = 0
    used_ram_mib: int = 0
    unreadable_pods: int = 0
    # By GPU UUID, and by NIC name.
    used_mib: dict[str, int] = field(default_factory=dict)
    pods_on_gpu: dict[str, int] = field(default_factory=dict)
    held_whole: dict[str, int] = field(default_factory=dict)
    used_gbps: dict[str, int] = field(default_factory=dict)
    # By GPU UUID and resource, for all but memory.
    used_resources: dict[tuple[str, str], int] = field(default_factory=dict)
    # By GPU UUID: the percent of its time, the pods with a guarantee, and all that are controlled.
    used_compute: dict[str, int] = field(default_factory=dict)
    guaranteed_pods: dict[str, int] = field(default_factory=dict)
    controlled_pods: dict[str, int] = field(default_factory=dict)
    _cards: list[Card] | None = field(default=None, init=False, repr=False, compare=False)
    _hardware: str | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.facts.inventory.gpus if self.facts.inventory else ()

    @property
    def nics(self) -> tuple[Nic, ...]:
        return self.facts.inventory.nics if self.facts.inventory else ()

    @property
    def cdi_kind(self) -> str | None:
        return self.facts.inventory.cdi_kind if self.facts.inventory else None

    @property
    def controls_compute(self) -> bool:
        inventory = self.facts.inventory
        return inventory is not None and inventory.controls_compute

    @property
    def hardware(self) -> str:
        """Equal for nodes that would hold the same pods if both were empty."""
        return self._hardware or self._note_hardware()

    def _note_hardware(self) -> str:
        gpus = [(g.model, g.memory_mib, g.outside_mib, g.unavailable) for g in self.gpus]
        nics = [(nic.gbps, nic.link_layer, nic.unavailable) for nic in self.nics]
        limits = self.facts.inventory and self.facts.inventory.driver_limits
        compute = self.facts.inventory and self.facts.inventory.compute
        self._hardware = sys.intern(repr((gpus, nics, limits, compute)))
        return self._hardware

    @property
    def free_cpu_milli(self) -> int:
        return self.facts.cpu_milli - self.used_cpu_milli

    @property
    def free_ram_mib(self) -> int:
        return self.facts.ram_mib - self.used_ram_mib

    @property
    def problem(self) -> str | None:
        """Why nothing may be placed here."""
        if self.facts.problem:
            return self.facts.problem
        if self.agent_down:
            return "the gpushare agent is down"
        if self.unreadable_pods:
            return "a pod on the node has no readable grant, so what is free is unknown"
        return None

    def free_mib(self, uuid: str) -> int:
        """What is neither granted nor used from outside, whether or not the card is healthy."""
        return next((self._card(gpu).free_mib for gpu in self.gpus if gpu.uuid == uuid), 0)

    def free_gbps(self, nic: str) -> int:
        rate = next((n.gbps for n in self.nics if n.name == nic), 0)
        return max(0, rate - self.used_gbps.get(nic, 0))

    def open_cards(self, max_pods_per_gpu: int) -> list[Card]:
        if self._cards is None:
            self._cards = [self._card(gpu) for gpu in self.gpus if not gpu.unavailable]
            if self.controls_compute:
                self._cards = [c._replace(compute=self.compute_on(c.gpu)) for c in self._cards]
        if not max_pods_per_gpu:
            return self._cards
        one_more = Need(0, most_pods=max_pods_per_gpu)
        return [card for card in self._cards if POD_LIMIT not in shortfall(card, one_more)]

    def open_nics(self, link_layer: str | None = None) -> dict[Nic, int]:
        """The free Gb/s of each NIC that has some, of all link layers or of one."""
        free = ((n, n.gbps - self.used_gbps.get(n.name, 0)) for n in self.nics if not n.unavailable)
        return {
            nic: gbps for nic, gbps in free if gbps > 0 and link_layer in (None, nic.link_layer)
        }

    def fullness(self) -> Hashable:
        """Equal for nodes that can take the same pods now."""
        cards = tuple((c.free_mib, c.pods, c.used, c.compute) for c in self.open_cards(0))
        gbps: Counter[str] = Counter()
        for nic, free in self.open_nics().items():
            gbps[nic.link_layer] += free
        return self.hardware, cards, frozenset(gbps.items())

    def snapshot(self) -> object:
        """Equal for as long as the same grants fit this node."""
        held = self.used_mib, self.pods_on_gpu, self.held_whole, self.used_gbps
        compute = self.used_compute, self.guaranteed_pods, self.controlled_pods
        return self.facts.inventory, *map(dict, (*held, *compute)), dict(self.used_resources)

    def describe(self, facts: NodeFacts, pools: frozenset[str]) -> None:
        self.facts, self.pools = facts, pools
        self._cards = None
        # Now, or else the first refusal would do it for every node at once.
        self._note_hardware()

    def count(self, pod: PodFacts, grant: Grant | None, sign: int) -> None:
        """Adds a pod with a sign of 1, and takes it away with -1. Only the ledger calls this."""
        if sign > 0:
            self.pods[pod.uid] = pod
        else:
            del self.pods[pod.uid]
        self.used_cpu_milli += sign * pod.cpu_milli
        self.used_ram_mib += sign * pod.ram_mib
        self.unreadable_pods += sign * (pod.problem is not None)
        if grant is None:
            return
        self._cards = None
        if sign > 0:
            self.grants[pod.uid] = grant
        else:
            del self.grants[pod.uid]
        for uuid, mib in grant.gpu_use().items():
            tally(self.used_mib, uuid, sign * mib)
            tally(self.pods_on_gpu, uuid, sign)
        for key, amount in grant.resource_use().items():
            tally(self.used_resources, key, sign * amount)
        controlled = False
        for container in grant.containers:
            controlled |= container.compute is not None
            if container.whole:
                for gpu in container.gpus:
                    tally(self.held_whole, gpu.uuid, sign)
        for name, gbps in grant.nic_use().items():
            tally(self.used_gbps, name, sign * gbps)
        if controlled:
            self._count_compute(grant, sign)

    def _count_compute(self, grant: Grant, sign: int) -> None:
        for uuid in grant.gpu_use():
            need = granted_need(grant, uuid, with_defaults=True)
            tally(self.used_compute, uuid, sign * need.percent)
            if need.guaranteed:
                tally(self.guaranteed_pods, uuid, sign)
            if not need.uncontrolled:
                tally(self.controlled_pods, uuid, sign)

    def compute_on(self, gpu: Gpu) -> CardCompute:
        """Only of use where the node controls compute."""
        uuid = gpu.uuid
        return CardCompute(
            WHOLE_CARD - self.used_compute.get(uuid, 0),
            self.guaranteed_pods.get(uuid, 0),
            self.pods_on_gpu.get(uuid, 0) - self.controlled_pods.get(uuid, 0),
            gpu.uncontrolled is not None,
        )

    def _card(self, gpu: Gpu) -> Card:
        uuid = gpu.uuid
        unbooked = gpu.memory_mib - gpu.outside_mib - self.used_mib.get(uuid, 0)
        whole = uuid in self.held_whole
        free = 0 if whole or unbooked < 0 else unbooked
        used = on_card(self.used_resources, uuid) if self.used_resources else ()
        return Card(gpu, free, unbooked, self.pods_on_gpu.get(uuid, 0), whole, used)
