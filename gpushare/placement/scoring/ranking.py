"""Orders nodes, and a node's cards, for one pod. It errs towards room: the search decides."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpushare.model.lifetime import peak_use
from gpushare.model.pod import PodFacts
from gpushare.model.request import ContainerRequest
from gpushare.model.resources import GPU_MEMORY
from gpushare.placement.caps import Cap
from gpushare.placement.fit.search import Preference
from gpushare.placement.fit.shortfall import TOLERATED_OUTSIDE_MIB, Card
from gpushare.placement.ledger import Ledger
from gpushare.placement.needs import least_total
from gpushare.placement.pools import PoolAccess
from gpushare.placement.scoring.preferences import Preferences
from gpushare.placement.scoring.scores import DOUBTFUL, Shape
from gpushare.placement.scoring.table import Ints

_FEW_NAMES = 100


class Ranking:
    def __init__(
        self, ledger: Ledger, pod: PodFacts, pools: PoolAccess, caps: Sequence[Cap]
    ) -> None:
        self._ledger, self._pod, self._pools, self._caps = ledger, pod, pools, caps
        self._containers = pod.request.containers if pod.request else ()
        self._most_mib: int | None = None

    def _arrays_suffice(self) -> bool:
        """They know nothing of init phases, other resources, link layers, drivers' limits,
        UUIDs, or several cards under one cap.
        """
        if self._pod.request and self._pod.request.driver_limits:
            return False
        if any(c.gpu_uuids for c in self._containers):
            return False
        plain = all(c.kind != "init" and not (c.resources or c.rdma_gbps) for c in self._containers)
        return plain and not any(map(self._might_exceed, self._caps))

    def candidates(self, names: Sequence[str]) -> Iterator[tuple[str, bool]]:
        """The nodes that may fit, best first, and whether the arrays hold a way to fit there."""
        table, first = self._ledger.table, None
        every_row = table.all_rows()
        if self._pod.asks and any(map(self._surely_exceeds, self._caps)):
            return
        # Finding a thousand names costs more than weighing the few nodes that are not among them.
        if len(names) > max(_FEW_NAMES, table.node_count // 2):
            if not (best := next(self._ranked(every_row), None)):
                return
            if best[0] in names:
                first = best[0]
                yield best
        yield from (pair for pair in self._ranked(table.rows(names)) if pair[0] != first)

    def _ranked(self, rows: Ints) -> Iterator[tuple[str, bool]]:
        table = self._ledger.table
        rows = rows[rows > 0]
        if self._pod.asks and self._ledger.pools:
            allowed = np.array([self._pools.allows(zone) for zone in table.zone_numbers])
            rows = rows[allowed[table.zone[rows]]]
        shape = self._shape()
        cost = self._ledger.scores.costs(shape, rows).cost[rows]
        if cost.min(initial=np.inf) == np.inf:
            return
        cost += Preferences(self._ledger, self._pod, shape).costs(rows)
        least = cost.min()
        trusted = self._arrays_suffice()
        # The best nearly always passes, so the rest are sorted only on demand.
        tied = rows[cost == least]
        best = tied[table.order[tied].argmin()]
        yield table.names[best], bool(trusted and least < DOUBTFUL / 2 and table.exact[best])
        rest = (cost < np.inf) & (rows != best)
        rows, cost = rows[rest], cost[rest]
        order = np.lexsort((table.order[rows], cost))
        sure = (cost < DOUBTFUL / 2) & table.exact[rows] & trusted
        yield from zip(map(table.names.__getitem__, rows[order]), sure[order].tolist(), strict=True)

    def preference(self, node: str) -> Preference:
        """How the policy orders that node's cards."""
        request, table = self._pod.request, self._ledger.table
        if request and request.placement == "spread":
            return lambda card: (-card.free_mib / max(1, card.gpu.memory_mib), -card.free_mib)
        rows, shape = table.rows([node]), self._shape()
        costs = self._ledger.scores.costs(shape, rows)
        if card_cost := Preferences(self._ledger, self._pod, shape).card_cost(rows[0]):
            return lambda card: (card_cost(card), card.free_mib)
        best = table.kinds[costs.kind[rows[0]]], float(costs.free_mib[rows[0]])

        def packed(card: Card) -> tuple[bool, int]:
            kind = card.gpu.model, card.gpu.memory_mib
            return (kind, card.free_mib + card.tolerated_mib) != best, card.free_mib

        return packed

    def _shape(self) -> Shape:
        pod = self._pod
        barred = tuple(self._barred(c) for c in self._containers if c.gpu_count and self._caps)
        return Shape(pod.request, pod.cpu_milli, pod.ram_mib, barred if any(barred) else ())

    def _barred(self, container: ContainerRequest) -> tuple[int, ...]:
        kinds = self._ledger.table.kinds
        needs = [_at_least(container, offered) for _, offered in kinds]
        most = max(needs)
        tight = [cap for cap in self._caps if most > cap.left]
        return tuple(
            number
            for number, (model, _) in enumerate(kinds)
            for cap in tight
            if needs[number] > cap.left and cap.covers(model)
        )

    def _might_exceed(self, cap: Cap) -> bool:
        if self._most_mib is None:
            largest = max(offered for _, offered in self._ledger.table.kinds)
            self._most_mib = sum(c.gpu_count * c.memory_on(largest) for c in self._containers)
        return cap.resource is GPU_MEMORY and self._most_mib > cap.left

    def _surely_exceeds(self, cap: Cap) -> bool:
        """Spares a search of every node for each pod that waits for its quota."""
        if cap.resource is not GPU_MEMORY:
            return least_total(self._containers, cap.resource) > cap.left
        if not self._might_exceed(cap):
            return False
        kinds = self._ledger.table.kinds[1:]

        def least(c: ContainerRequest) -> int:
            each = (
                _at_least(c, mib) if cap.covers(model) else 0
                for model, mib in kinds
                if c.allows(model)
            )
            return c.gpu_count * min(each, default=0)

        return peak_use((c.kind, {0: least(c)}) for c in self._containers)[0] > cap.left


def _at_least(container: ContainerRequest, offered_mib: int) -> int:
    trim = TOLERATED_OUTSIDE_MIB if container.gpu_percent else 0
    return max(0, container.memory_on(offered_mib) - trim)
