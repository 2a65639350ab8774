"""Finds GPUs and NICs on one node for all the containers of a pod.

The first choice for one container can leave no room for the next, so this backtracks.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.grant import ContainerGrant, GpuGrant, NicGrant
from gpushare.model.lifetime import peak_use
from gpushare.model.request import ContainerRequest
from gpushare.model.resources import GPU_MEMORY, RDMA
from gpushare.placement.caps import Cap
from gpushare.placement.fit.compute import ComputeNeed, compute_need, divide
from gpushare.placement.fit.gpu_sets import best_linked, distinct_sets
from gpushare.placement.fit.link_layer import link_layer_for
from gpushare.placement.fit.shortfall import Card, Need, shortfall
from gpushare.placement.fit.topology import distance, pick_nics
from gpushare.placement.needs import least_need, need_on, total_gbps, uuid_verdicts
from gpushare.placement.node_state import NodeState
from gpushare.placement.settings import PlacementSettings

Plan = tuple[ContainerGrant, ...]
# Sorts the cards of a node, the most wanted first.
Preference = Callable[[Card], Any]


def tightest(card: Card) -> int:
    return card.free_mib


class SearchBudget:
    """Fitting many containers is bin packing, and one pod must not stall the scheduler.

    Steps back are limited on each node, then much more tightly, and in the end searches stop.
    """

    def __init__(self) -> None:
        # Placings of a container that came to nothing.
        self.wasted = 0

    def allowance(self) -> int:
        return 1000 if self.wasted < 2500 else 4 if self.wasted < 5000 else -1


class Search:
    """Good for one call of `fits` or `plan`."""

    def __init__(
        self,
        state: NodeState,
        containers: Sequence[ContainerRequest],
        caps: Sequence[Cap],
        settings: PlacementSettings,
        search_budget: SearchBudget,
        in_gang: bool,
    ) -> None:
        self._containers = containers
        self._settings = settings
        self._caps = caps
        self._cards = state.open_cards(settings.max_pods_per_gpu)
        self._with_compute = bool(self._cards) and self._cards[0].compute is not None
        self._in_gang = in_gang
        self._gbps = total_gbps(containers)
        self._with_resources = any(c.resources for c in containers)
        self._nics = state.open_nics(link_layer_for(containers, state.nics)) if self._gbps else {}
        self._preference: Preference = tightest
        self._linked = False
        # By container: the MiB that it takes of each card. Cards are known by position.
        self._picked: dict[int, dict[int, int]] = {}
        # By card: what this pod takes of it in each phase of its life.
        self._load: dict[int, list[int]] = {}
        self._phases = _phases(self._containers)
        self._idle = [0] * (self._phases[-1].start + 1)
        self._search_budget = search_budget
        self._steps_left = search_budget.allowance()

    @property
    def gave_up(self) -> bool:
        return self._steps_left < 0

    def fits(self) -> bool:
        if len(self._containers) > 1 or self._gbps or self._with_resources:
            return self._run()
        # The commonest pod needs no search, unless a quota is nearly full.
        takes, count = self._takes(0), self._containers[0].gpu_count
        most = count * max(takes.values(), default=0)
        roomy = all(cap.resource is not GPU_MEMORY or most <= cap.left for cap in self._caps)
        return len(takes) >= count and (roomy or self._run())

    def plan(self, preference: Preference = tightest, linked: bool = False) -> Plan | None:
        """With `linked`, the links between several GPUs count for more than the preference."""
        self._preference, self._linked = preference, linked
        return self._grants() if self._run() else None

    def _run(self) -> bool:
        if self._gbps > sum(self._nics.values()):
            return False
        if any(cap.resource is RDMA and self._gbps > cap.left for cap in self._caps):
            return False
        containers = self._containers
        order = [i for i, c in enumerate(containers) if c.gpu_count]
        if len(order) > 1:
            if self.gave_up:
                return False
            offered = max((card.gpu.memory_mib for card in self._cards), default=0)
            # Init containers last, so that they reuse what the others book. Large ones first.
            order.sort(
                key=lambda i: (containers[i].kind == "init", -containers[i].memory_on(offered))
            )
            if self._hopeless(order):
                self._search_budget.wasted += len(order)
                return False
        placed = self._place(order, set())
        self._search_budget.wasted += 0 if placed else 2 * len(order)
        return placed

    def _hopeless(self, order: Sequence[int]) -> bool:
        spare = sum(card.free_mib + card.tolerated_mib for card in self._cards)
        for index in order:
            container, takes = self._containers[index], sorted(self._takes(index).values())
            if len(takes) < container.gpu_count:
                return True
            spare -= sum(takes[: container.gpu_count]) if container.kind != "init" else 0
        return spare < 0

    def _place(self, order: Sequence[int], dead_ends: set[object]) -> bool:
        if not order:
            return True
        index, takes = order[0], self._takes(order[0])
        if len(takes) < self._containers[index].gpu_count:
            return False
        if dead_ends and self._position(order) in dead_ends:
            return False
        for cards in self._sets(index, takes):
            self._picked[index] = {card: takes[card] for card in cards}
            self._add(index, 1)
            if self._within_caps() and self._place(order[1:], dead_ends):
                return True
            self._add(index, -1)
            del self._picked[index]
            self._steps_left -= 1
            self._search_budget.wasted += 1
            if self.gave_up:
                return False
        dead_ends.add(self._position(order))
        return False

    def _position(self, order: Sequence[int]) -> object:
        """Equal for positions that differ only in which of like cards was used."""
        return len(order), tuple(sorted(map(self._likeness, self._load)))

    def _likeness(self, position: int) -> tuple[Any, ...]:
        gpu, free, _, pods, _, used, compute = self._cards[position]
        load = self._load.get(position, self._idle)
        named = self._with_compute and any(c.compute for c in self._containers)
        own = self._sharers(position) if self._with_resources or named else ()
        kind = gpu.model, gpu.memory_mib, gpu.outside_mib, uuid_verdicts(self._containers, gpu)
        return *kind, free, not pods, used, compute, own, *load

    def _sharers(self, position: int) -> tuple[int, ...]:
        return tuple(index for index, cards in self._picked.items() if position in cards)

    def _resources_on(self, position: int, *joining: int) -> dict[str, int]:
        """What this pod books of the card's other resources, if those containers join it."""
        sharing = (self._containers[i] for i in sorted((*self._sharers(position), *joining)))
        return peak_use((c.kind, dict(c.resources)) for c in sharing)

    def _compute_on(self, position: int, joining: int) -> ComputeNeed:
        sharing = [self._containers[i] for i in sorted((*self._sharers(position), joining))]
        return compute_need(sharing, self._in_gang)

    def _takes(self, index: int) -> dict[int, int]:
        """The MiB that the container would be granted on each card that can take it."""
        container, settings = self._containers[index], self._settings
        kind, nominal, need, takes = None, 0, None, {}
        compute = compute_need([container], self._in_gang) if self._with_compute else None
        for position, card in enumerate(self._cards):
            gpu, room = card.gpu, card.free_mib
            if not room or (container.gpu_uuids and not container.allows_uuid(gpu.uuid)):
                continue
            if kind != (gpu.model, gpu.memory_mib, gpu.outside_mib):
                kind = gpu.model, gpu.memory_mib, gpu.outside_mib
                nominal = need_on(container, gpu.model, gpu.memory_mib, settings) or 0
                need = least_need(container, gpu, nominal, settings, compute) if nominal else None
            if need is None:
                continue
            together = need
            if position in self._load:
                # The pod's other containers are not booked yet, so they are part of its need.
                load = max(self._load[position][self._phases[index]])
                if load and need.whole:
                    continue
                room -= load
                resources = self._resources_on(position, index) if self._with_resources else {}
                together = Need(need.mib + load, need.whole, need.most_pods, (*resources.items(),))
                if compute:
                    joint = self._compute_on(position, index)
                    if joint.guaranteed and joint.uncontrolled:
                        continue
                    together = together._replace(compute=joint)
            if not shortfall(card, together):
                takes[position] = nominal if nominal <= room else room
        return takes

    def _sets(self, index: int, takes: dict[int, int]) -> Iterator[Sequence[int]]:
        count = self._containers[index].gpu_count
        ranks = {card: self._rank(index, card, mib) for card, mib in takes.items()}
        ranked = sorted(takes, key=ranks.__getitem__)
        first: list[Sequence[int]] = []
        if self._linked and count > 1:
            first = best_linked({card: self._cards[card].gpu for card in ranked}, ranks, count)
        first = first or [ranked[:count]]
        # The first nearly always does, so the others are worked out only on demand.
        yield first[0]
        others = distinct_sets({card: self._likeness(card) for card in ranked}, count, first)
        next(others)
        yield from others

    def _rank(self, index: int, position: int, mib: int) -> tuple[int, Any, int]:
        container, card = self._containers[index], self._cards[position]
        load, growth, nic = self._load.get(position), 0, 0
        if container.kind == "init":
            # It is free of charge where the pod books that much anyway.
            growth = max(0, max(load[self._phases[index]]) + mib - max(load)) if load else mib
        elif load:
            card = card._replace(free_mib=card.free_mib - max(load), pods=card.pods + 1)
        if container.rdma_gbps:
            roomy = (nic for nic, free in self._nics.items() if free >= container.rdma_gbps)
            nic = min((distance(nic, card.gpu) for nic in roomy), default=0)
        return growth, self._preference(card), nic

    def _add(self, index: int, sign: int) -> None:
        phases = self._phases[index]
        for card, mib in self._picked[index].items():
            load = self._load.setdefault(card, self._idle.copy())
            load[phases] = [amount + sign * mib for amount in load[phases]]
            if not any(load):
                del self._load[card]

    def _within_caps(self) -> bool:
        for cap in self._caps:
            if cap.resource is GPU_MEMORY:
                loads = (n for c, n in self._load.items() if cap.covers(self._cards[c].gpu.model))
                charge = sum(map(max, loads))
            else:
                charge = sum(self._resources_on(c).get(cap.resource.name, 0) for c in self._load)
            if charge > cap.left:
                return False
        return True

    def _grants(self) -> Plan:
        containers = self._containers
        gpus = [
            [(self._cards[card].gpu, mib) for card, mib in sorted(self._picked.get(i, {}).items())]
            for i in range(len(containers))
        ]
        nics: dict[int, tuple[NicGrant, ...]] = {}
        # Large rates first, so that small ones do not force them to span. Plain init containers
        # cannot be given a NIC's device files.
        for index, container in sorted(enumerate(containers), key=lambda c: -c[1].rdma_gbps):
            if container.rdma_gbps and container.kind != "init":
                near = [gpu for gpu, _ in gpus[index]]
                nics[index] = pick_nics(self._nics, container.rdma_gbps, near)
                taken = {nic.name: nic.gbps for nic in nics[index]}
                self._nics = {n: free - taken.get(n.name, 0) for n, free in self._nics.items()}
        compute = self._compute_grants() if self._with_compute else {}
        return tuple(
            ContainerGrant(
                c.name,
                c.kind,
                tuple(GpuGrant(gpu.uuid, gpu.model, mib, c.resources) for gpu, mib in gpus[index]),
                nics.get(index, ()),
                whole=c.gpu_count > 0 and not c.hooked,
                compute=compute.get(index),
            )
            for index, c in enumerate(containers)
        )

    def _compute_grants(self) -> dict[int, ComputeGrant]:
        hooked = {index: c for index, c in enumerate(self._containers) if c.hooked}
        grants = dict.fromkeys(hooked, ComputeGrant(controlled=False))
        for position in () if self._in_gang else self._load:
            card = self._cards[position]
            assert card.compute
            sharing = {
                index: (container, self._picked[index][position])
                for index, container in hooked.items()
                if container.runs_alone and position in self._picked[index]
            }
            grants |= divide(sharing, card.gpu.memory_mib, card.compute.free_percent)
        return grants


def _phases(containers: Sequence[ContainerRequest]) -> list[slice]:
    """When each container runs. Each plain init container is a phase, and all the rest is one."""
    phases, now = [], 0
    for container in containers:
        phases.append(slice(now, now + 1 if container.kind == "init" else None))
        now += container.kind == "init"
    return phases
