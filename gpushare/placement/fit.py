"""Finds GPUs and NICs on one node for all the containers of a pod.

The first choice for one container can leave no room for the next, so this backtracks.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from math import comb
from typing import Any

from gpushare.model.grant import ContainerGrant, GpuGrant, NicGrant
from gpushare.model.request import ContainerRequest, Request
from gpushare.placement.needs import least_mib, need_on, total_gbps
from gpushare.placement.node_state import Card, NodeState
from gpushare.placement.quotas import Cap
from gpushare.placement.settings import PlacementSettings
from gpushare.placement.topology import distance, link_cost, pick_nics

# Fitting many containers is bin packing. One pod must not be able to stall the scheduler.
MOST_STEPS = 2000
# Up to this many sets of GPUs are all compared for their links: any set on a node of eight.
_MOST_SETS_COMPARED = 70

Plan = tuple[ContainerGrant, ...]
# Sorts the cards of a node, the most wanted first.
Preference = Callable[[Card], Any]


def tightest(card: Card) -> int:
    return card.free_mib


class Search:
    def __init__(
        self,
        state: NodeState,
        request: Request,
        caps: Sequence[Cap],
        settings: PlacementSettings,
        preference: Preference = tightest,
        linked: bool = True,
    ) -> None:
        """With `linked`, the links between several GPUs count for more than the preference."""
        self._linked = linked
        self._request = request
        self._settings = settings
        self._preference = preference
        self._caps = caps
        self._cards = state.open_cards(settings.max_pods_per_gpu)
        self._gbps = total_gbps(request) if any(c.rdma_gbps for c in request.containers) else 0
        self._nics = state.open_nics() if self._gbps else {}
        self._phases = _phases(request.containers)
        # What this pod's containers take of each card, in each phase of its life.
        phase_count = 1 + sum(c.kind == "init" for c in request.containers)
        self._load = [[0] * phase_count for _ in self._cards]
        self._picked: dict[int, dict[int, int]] = {}
        self.steps = 0

    @property
    def gave_up(self) -> bool:
        return self.steps > MOST_STEPS

    def run(self) -> Plan | None:
        if self._gbps > sum(self._nics.values()):
            return None
        if any(cap.rdma and self._gbps > cap.left for cap in self._caps):
            return None
        containers = self._request.containers
        order = [i for i, c in enumerate(containers) if c.gpu_count]
        if len(order) > 1:
            offered = max((card.gpu.memory_mib for card in self._cards), default=0)
            # Init containers last, so that they reuse what the others book. Large ones first.
            order.sort(
                key=lambda i: (containers[i].kind == "init", -containers[i].memory_on(offered))
            )
        return self._plan() if self._place(order) else None

    def _place(self, order: Sequence[int]) -> bool:
        if not order:
            return True
        options = [self._takes(index) for index in order]
        containers = self._request.containers
        if any(len(o) < containers[i].gpu_count for i, o in zip(order, options, strict=True)):
            return False
        index, takes = order[0], options[0]
        for cards in self._sets(index, takes):
            self.steps += 1
            if self.gave_up:
                return False
            self._picked[index] = {card: takes[card] for card in cards}
            self._add(index, 1)
            if self._within_caps() and self._place(order[1:]):
                return True
            self._add(index, -1)
        return False

    def _takes(self, index: int) -> dict[int, int]:
        """The MiB that the container would be granted on each card that can take it."""
        container, phases = self._request.containers[index], self._phases[index]
        least = least_mib(container, self._settings)
        takes = {}
        for position, card in enumerate(self._cards):
            if not card.free_mib:
                continue
            need = need_on(container, card.gpu.model, card.gpu.memory_mib, self._settings)
            load = max(self._load[position][phases]) if self._picked else 0
            if need is None or (not container.hooked and (load or not card.empty)):
                continue
            room = card.free_mib - load
            if need <= room:
                takes[position] = need
            elif container.gpu_percent and room >= max(least, need - card.tolerated_mib):
                takes[position] = room
        return takes

    def _sets(self, index: int, takes: dict[int, int]) -> Iterator[Sequence[int]]:
        """Sets of cards for one container, best first, and only one of those that are alike."""
        container = self._request.containers[index]
        ranks = {card: self._rank(index, card, mib) for card, mib in takes.items()}
        ranked = sorted(takes, key=lambda card: (ranks[card], self._cards[card].gpu.index))
        count = container.gpu_count
        if count == 1 and len(self._request.containers) == 1 and not self._caps:
            yield ranked[:1]
            return
        alike: dict[tuple[object, ...], list[int]] = {}
        for position in ranked:
            gpu, free, empty = self._cards[position]
            key = (gpu.model, gpu.memory_mib, gpu.outside_mib, free, empty, *self._load[position])
            alike.setdefault(key, []).append(position)
        group_of = {card: group[0] for group in alike.values() for card in group}
        tried = set()
        for sets in (self._best_linked(ranked, ranks, count), _draws(list(alike.values()), count)):
            for cards in sets:
                if (groups := tuple(sorted(group_of[card] for card in cards))) not in tried:
                    tried.add(groups)
                    yield cards

    def _rank(self, index: int, position: int, mib: int) -> tuple[Any, ...]:
        container, card, load = (
            self._request.containers[index],
            self._cards[position],
            self._load[position],
        )
        # An init container is free of charge where the pod books that much anyway.
        growth = (
            max(0, max(load[self._phases[index]]) + mib - max(load))
            if container.kind == "init"
            else 0
        )
        nic = min(
            (
                distance(n, card.gpu)
                for n, free in self._nics.items()
                if free >= container.rdma_gbps > 0
            ),
            default=0,
        )
        if any(load) and container.kind != "init":
            card = Card(card.gpu, card.free_mib - max(load), False)
        return growth, self._preference(card), nic

    def _best_linked(
        self, ranked: list[int], ranks: dict[int, tuple[Any, ...]], count: int
    ) -> list[Sequence[int]]:
        if not self._linked or count in (1, len(ranked)):
            return []

        def cost(cards: Sequence[int]) -> tuple[Any, ...]:
            gpus = [self._cards[card].gpu for card in cards]
            kinds = len({(gpu.model, gpu.memory_mib) for gpu in gpus})
            spread = sum(distance(a, b) for a, b in combinations(gpus, 2))
            return link_cost(gpus), kinds, sorted(ranks[card] for card in cards), spread

        def grown(cards: list[int]) -> list[int]:
            while len(cards) < count:
                cards = min(([*cards, card] for card in ranked if card not in cards), key=cost)
            return cards

        if comb(len(ranked), count) <= _MOST_SETS_COMPARED:
            return sorted(combinations(ranked, count), key=cost)
        return sorted((grown([seed]) for seed in ranked[:16]), key=cost)

    def _add(self, index: int, sign: int) -> None:
        phases = self._phases[index]
        for card, mib in self._picked[index].items():
            self._load[card][phases] = [load + sign * mib for load in self._load[card][phases]]

    def _within_caps(self) -> bool:
        return all(
            cap.left
            >= sum(
                max(load)
                for card, load in zip(self._cards, self._load, strict=True)
                if any(load) and cap.covers(card.gpu.model)
            )
            for cap in self._caps
        )

    def _plan(self) -> Plan:
        containers = self._request.containers
        gpus = [
            sorted(
                ((self._cards[card].gpu, mib) for card, mib in self._picked.get(index, {}).items()),
                key=lambda pick: pick[0].index,
            )
            for index in range(len(containers))
        ]
        nics: dict[int, tuple[NicGrant, ...]] = {}
        # Large rates first, so that small ones do not force them to span. Plain init containers
        # cannot be given a NIC's device files.
        for index, container in sorted(enumerate(containers), key=lambda c: -c[1].rdma_gbps):
            if container.rdma_gbps and container.kind != "init":
                nics[index] = pick_nics(
                    self._nics, container.rdma_gbps, [g for g, _ in gpus[index]]
                )
                taken = {nic.name: nic.gbps for nic in nics[index]}
                self._nics = {n: free - taken.get(n.name, 0) for n, free in self._nics.items()}
        return tuple(
            ContainerGrant(
                c.name,
                c.kind,
                tuple(GpuGrant(gpu.uuid, gpu.model, mib) for gpu, mib in gpus[index]),
                nics.get(index, ()),
                whole=c.gpu_count > 0 and not c.hooked,
            )
            for index, c in enumerate(containers)
        )


def _phases(containers: Sequence[ContainerRequest]) -> list[slice]:
    """When each container runs. Each plain init container is a phase, and all the rest is one."""
    phases, now = [], 0
    for container in containers:
        phases.append(slice(now, now + 1 if container.kind == "init" else None))
        now += container.kind == "init"
    return phases


def _draws(groups: Sequence[Sequence[int]], count: int) -> Iterator[Sequence[int]]:
    """Each way to draw that many from groups of equals, those with most from the first first."""
    if not count:
        yield ()
        return
    rest = sum(map(len, groups[1:]))
    for taken in range(min(count, len(groups[0])), max(0, count - rest) - 1, -1):
        for others in _draws(groups[1:], count - taken):
            yield (*groups[0][:taken], *others)
