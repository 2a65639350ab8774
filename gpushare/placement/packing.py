"""The `pack` policy."""

import numpy as np

from gpushare.model.pod import PodFacts
from gpushare.placement.table import Floats, Ints, NodeTable, Rooms


class Packing:
    def see(self, pod: PodFacts, sign: int) -> None:
        pass

    def revise(self, table: NodeTable) -> bool:
        self._offered = table.offered_mib
        return False

    def cost(self, before: Rooms, after: Rooms, origin: Ints) -> Floats:
        left = after.free_mib / self._offered[after.kind]
        taken = after.free_mib != before.free_mib[origin]
        cost: Floats = np.sum(left * taken, axis=1) + 0.001 * left.sum(axis=1)
        return cost
