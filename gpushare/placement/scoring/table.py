"""What is free on every node, as arrays, so that one decision can weigh thousands at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from gpushare.model.request import ContainerRequest
from gpushare.placement.needs import need_on
from gpushare.placement.node_state import NodeState
from gpushare.placement.scoring.row_index import RowIndex
from gpushare.placement.settings import PlacementSettings

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
# A model, and the MiB that it offers.
CardKind = tuple[str, int]


@dataclass(frozen=True, slots=True)
class FreeResources:
    """Some nodes, as they are or might become. `kind` and `free_mib` have a column a card."""

    kind: Ints
    free_mib: Floats
    cpu_milli: Floats
    ram_mib: Floats
    gbps: Floats

    def __getitem__(self, rows: Ints) -> "FreeResources":
        return FreeResources(
            self.kind.take(rows, axis=0),
            self.free_mib.take(rows, axis=0),
            self.cpu_milli[rows],
            self.ram_mib[rows],
            self.gbps[rows],
        )

    def followed_by(self, other: "FreeResources") -> "FreeResources":
        return FreeResources(
            *(np.concatenate((getattr(self, f), getattr(other, f))) for f in self.__slots__)
        )


def per_node(by_card: Floats) -> Floats:
    """Sums over cards. NumPy's `sum` is several times slower along so short an axis."""
    total: Floats = np.einsum("...i->...", by_card)
    return total


class NodeTable:
    """It errs towards room, and only ranks: each grant comes from the exact search.

    Row 0 stands for any unknown node, and kind 0 for the lack of a card.
    """

    def __init__(self, nodes: Mapping[str, NodeState], settings: PlacementSettings) -> None:
        self._nodes = nodes
        self._settings = settings
        self._touched: set[str] = set()
        self._rows: dict[str, int] = {}
        self._spare_rows: list[int] = []
        self._used_rows: Ints = np.zeros(0, np.intp)
        self._clock = 0
        self._kind_numbers: dict[CardKind, int] = {("", 1): 0}
        self.zone_numbers: dict[frozenset[str], int] = {frozenset(): 0}
        self.names = [""]
        self.kinds: list[CardKind] = [("", 1)]
        self.offered_mib: Floats = np.ones(1)
        self.rooms = FreeResources(np.zeros((1, 1), np.intp), np.zeros((1, 1)), *np.zeros((3, 1)))
        self.largest_nic_gbps, self.cpu_capacity, self.ram_capacity = np.zeros((3, 1))
        # False where free memory includes outside use that only some requests tolerate.
        self.exact = np.zeros(1, bool)
        self.zone: Ints = np.zeros(1, np.intp)
        # When each row last changed, and its place in the order of names, which breaks ties.
        self.version: Ints = np.zeros(1, np.intp)
        self.order: Ints = np.zeros(1, np.intp)
        self.images: RowIndex[str] = RowIndex()
        self.services: RowIndex[str] = RowIndex()
        # The key and value of each `PreferNoSchedule` taint.
        self.soft_taints: RowIndex[tuple[str, str]] = RowIndex()

    @property
    def node_count(self) -> int:
        return len(self._rows)

    def touch(self, node: str) -> None:
        self._touched.add(node)

    def rows(self, names: Sequence[str]) -> Ints:
        """Brings the arrays up to date, and finds these nodes in them."""
        if self._touched:
            self._refresh()
        return np.fromiter(map(self._rows.get, names, repeat(0)), np.intp, len(names))

    def all_rows(self) -> Ints:
        """Brings the arrays up to date, and gives the row of every node."""
        if self._touched:
            self._refresh()
        return self._used_rows

    def needs(self, container: ContainerRequest) -> Floats:
        """The MiB that it needs on each kind of card, and infinity on those that will not do."""
        needs = (need_on(container, *kind, self._settings) or np.inf for kind in self.kinds[1:])
        return np.array([np.inf, *needs])

    def _refresh(self) -> None:
        self._clock += 1
        added = False
        for name in sorted(self._touched):
            if state := self._nodes.get(name):
                if name not in self._rows:
                    self._add_row(name)
                    added = True
                self._write(self._rows[name], state)
            elif row := self._rows.pop(name, 0):
                self._spare_rows.append(row)
                self.rooms.kind[row] = self.rooms.free_mib[row] = 0
                for index in self.images, self.services, self.soft_taints:
                    index.write(row, ())
        self._touched.clear()
        if added or len(self._used_rows) != len(self._rows):
            self._used_rows = np.array(sorted(self._rows.values()), np.intp)
        if added:
            self.order[[self._rows[name] for name in sorted(self._rows)]] = range(len(self._rows))

    def _add_row(self, name: str) -> None:
        if not self._spare_rows:
            size = len(self.names)
            self._grow(size, 0)
            self.names += [""] * size
            self._spare_rows = list(range(2 * size - 1, size - 1, -1))
        self._rows[name] = self._spare_rows.pop()
        self.names[self._rows[name]] = name

    def _grow(self, rows: int, columns: int) -> None:
        old, both, down = self.rooms, ((0, rows), (0, columns)), (0, rows)
        self.rooms = FreeResources(
            np.pad(old.kind, both),
            np.pad(old.free_mib, both),
            *(np.pad(column, down) for column in (old.cpu_milli, old.ram_mib, old.gbps)),
        )
        self.largest_nic_gbps = np.pad(self.largest_nic_gbps, down)
        self.exact = np.pad(self.exact, down)
        self.cpu_capacity = np.pad(self.cpu_capacity, down)
        self.ram_capacity = np.pad(self.ram_capacity, down)
        self.zone, self.version, self.order = (
            np.pad(column, down) for column in (self.zone, self.version, self.order)
        )

    def _write(self, row: int, state: NodeState) -> None:
        closed = state.problem is not None
        cards = [] if closed else state.open_cards(self._settings.max_pods_per_gpu)
        nics = state.open_nics().values() if state.nics and not closed else ()
        if (missing := len(cards) - self.rooms.kind.shape[1]) > 0:
            self._grow(0, missing)
        rooms, padding = self.rooms, [0] * max(0, -missing)
        # Fullest first, so that equal cards are neighbours.
        ordered = sorted(
            (
                c.free_mib and c.free_mib + c.tolerated_mib,
                self.number(c.gpu.model, c.gpu.memory_mib),
            )
            for c in cards
        )
        rooms.free_mib[row] = [free for free, _ in ordered] + padding
        rooms.kind[row] = [kind for _, kind in ordered] + padding
        rooms.cpu_milli[row] = state.free_cpu_milli
        rooms.ram_mib[row] = state.free_ram_mib
        self.exact[row] = not closed and not any(card.gpu.outside_mib for card in cards)
        self.cpu_capacity[row] = state.facts.cpu_milli
        self.ram_capacity[row] = state.facts.ram_mib
        rooms.gbps[row] = sum(nics)
        self.largest_nic_gbps[row] = max(nics, default=0)
        self.zone[row] = self.zone_numbers.setdefault(state.pools, len(self.zone_numbers))
        self.version[row] = self._clock
        self.images.write(row, state.facts.images)
        self.services.write(row, tuple(pod.service for pod in state.pods.values() if pod.service))
        soft = (taint for taint in state.facts.taints if taint["effect"] == "PreferNoSchedule")
        self.soft_taints.write(row, tuple((taint["key"], taint.get("value", "")) for taint in soft))

    def number(self, model: str, offered_mib: int) -> int:
        """The number that stands for this kind of card in the arrays."""
        kind = (model, offered_mib)
        if kind not in self._kind_numbers:
            self._kind_numbers[kind] = len(self.kinds)
            self.kinds.append(kind)
            self.offered_mib = np.append(self.offered_mib, max(1, offered_mib))
        return self._kind_numbers[kind]
