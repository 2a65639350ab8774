"""Which nodes a namespace may use."""

from gpushare.placement.ledger import Ledger
from gpushare.placement.quotas import unknown_namespace
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.usage import is_member

_MOST_NAMED = 3


def pool_refusal(ledger: Ledger, namespace: str, node: str) -> Refusal | None:
    state = ledger.nodes.get(node)
    return PoolAccess(ledger, namespace).refusal(state.pools if state else frozenset())


class PoolAccess:
    """A namespace gets the union of its pools, and nodes in no pool if any of them spills over."""

    def __init__(self, ledger: Ledger, namespace: str) -> None:
        self._ledger = ledger
        self._own: set[str] = set()
        self._spills = False
        self._refusals: dict[frozenset[str], Refusal] = {}
        # Set when the namespace's pools cannot be known, which keeps it off every node.
        self.blocked: Refusal | None = None
        for name, pool in sorted(ledger.pools.items()):
            member = is_member(pool.members, namespace, ledger.namespaces)
            if member is None:
                self.blocked = unknown_namespace(Cause.POOL, namespace)
            elif member:
                self._own.add(name)
                self._spills |= pool.spill_over
                if pool.problem:
                    self.blocked = Refusal(Cause.POOL, f'pool "{name}" is invalid: {pool.problem}')

    def allows(self, zone: frozenset[str]) -> bool:
        if self.blocked:
            return False
        return not self._own.isdisjoint(zone) if zone else self._spills or not self._own

    def refusal(self, zone: frozenset[str]) -> Refusal | None:
        if self.blocked or self.allows(zone):
            return self.blocked
        if zone not in self._refusals:
            self._refusals[zone] = self._explain(zone)
        return self._refusals[zone]

    def _explain(self, zone: frozenset[str]) -> Refusal:
        if not self._own or self._spills:
            # With many pools, naming each would give a clause for each.
            named = len(self._ledger.pools) <= _MOST_NAMED
            owner = _name(zone) if named else "the pools of other namespaces"
            return Refusal(Cause.POOL, f"set aside for {owner}")
        message = f"this namespace runs only in {_name(self._own)}"
        if all(self._own.isdisjoint(other) for other in self._ledger.nodes_by_zone):
            message += f", which {'matches' if len(self._own) == 1 else 'match'} no node"
        return Refusal(Cause.POOL, message)


def _name(pools: set[str] | frozenset[str]) -> str:
    return ("pool " if len(pools) == 1 else "pools ") + ", ".join(f'"{p}"' for p in sorted(pools))
