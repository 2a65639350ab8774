"""What each namespace holds, and so each quota."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpushare.model.cards.names import is_model
from gpushare.model.grant import Grant
from gpushare.model.node import NamespaceFacts
from gpushare.model.pod import PodFacts
from gpushare.model.quota import Quota
from gpushare.model.resources import GPU_MEMORY, RDMA, RESOURCES, Resource
from gpushare.model.selector import Members
from gpushare.placement.tally import tally


def is_member(members: Members, namespace: str, known: Mapping[str, NamespaceFacts]) -> bool | None:
    """None when it depends on labels that have not been seen yet."""
    if facts := known.get(namespace):
        return members.includes(namespace, facts.labels)
    selector = members.namespace_selector
    if namespace in members.namespaces or selector is None:
        return namespace in members.namespaces
    return None if selector.match_labels or selector.match_expressions else True


@dataclass(slots=True)
class Usage:
    """A resource vector."""

    # By resource, and by the full name of the GPU that it is on, if any.
    amounts: dict[tuple[Resource, str], int] = field(default_factory=dict)
    pods: int = 0
    unreadable_pods: int = 0

    @staticmethod
    def of(grant: Grant | None) -> "Usage":
        """One pod's. It goes by the grant alone, as the card may have left the inventory."""
        if grant is None:
            return Usage(pods=1, unreadable_pods=1)
        models = {gpu.uuid: gpu.model for c in grant.containers for gpu in c.gpus}
        usage = Usage(pods=1)
        for uuid, mib in grant.gpu_use().items():
            tally(usage.amounts, (GPU_MEMORY, models[uuid]), mib)
        for (uuid, name), amount in grant.resource_use().items():
            tally(usage.amounts, (RESOURCES[name], models[uuid]), amount)
        tally(usage.amounts, (RDMA, ""), sum(grant.nic_use().values()))
        return usage

    def total(self, resource: Resource, model: str | None = None) -> int:
        return sum(
            amount
            for (held, card), amount in self.amounts.items()
            if held is resource and (model is None or is_model(card, model))
        )

    def add(self, other: "Usage", sign: int = 1) -> None:
        for key, amount in other.amounts.items():
            tally(self.amounts, key, sign * amount)
        self.pods += sign * other.pods
        self.unreadable_pods += sign * other.unreadable_pods


class UsageBook:
    """Quotas' totals are summed when first asked for, then kept up to date pod by pod."""

    def __init__(self, quotas: Mapping[str, Quota], known: Mapping[str, NamespaceFacts]) -> None:
        self._quotas = quotas
        self._known = known
        self.by_namespace: dict[str, Usage] = {}
        self._holders: dict[str, set[str]] = {}
        self._by_quota: dict[str, Usage] | None = None
        # For each quota, the namespaces that have been charged to it.
        self._charged: dict[str, set[str]] = {}
        self._quotas_over: dict[str, tuple[Quota, ...]] = {}
        self._quotas_including: dict[str, tuple[Quota, ...]] = {}
        self._by_clue: dict[Hashable, list[str]] | None = None

    def quotas_changed(self) -> None:
        self._by_quota = self._by_clue = None
        self._quotas_over.clear()
        self._quotas_including.clear()
        self._charged.clear()

    @contextmanager
    def relabelling(self, namespace: str) -> Iterator[None]:
        """Moves that namespace's use between quotas, and leaves all others alone."""
        usage = self.by_namespace.get(namespace)
        if usage:
            self._charge(namespace, usage, -1)
        yield
        self._quotas_over.pop(namespace, None)
        self._quotas_including.pop(namespace, None)
        if usage:
            self._charge(namespace, usage, 1)

    def count(self, pod: PodFacts, grant: Grant | None, sign: int) -> None:
        if grant is None and pod.problem is None:
            return
        usage = Usage.of(grant)
        total = self.by_namespace.get(pod.namespace)
        if total is None:
            total = self.by_namespace[pod.namespace] = Usage()
        total.add(usage, sign)
        holders = self._holders.setdefault(pod.namespace, set())
        if sign > 0:
            holders.add(pod.uid)
        else:
            holders.discard(pod.uid)
        if not total.pods:
            del self.by_namespace[pod.namespace], self._holders[pod.namespace]
        self._charge(pod.namespace, usage, sign)

    def quotas_over(self, namespace: str) -> tuple[Quota, ...]:
        """Those that bear on placement. One with only an idle rule does not make a team."""
        if namespace not in self._quotas_over:
            including = self.quotas_including(namespace)
            self._quotas_over[namespace] = tuple(q for q in including if not q.only_idle)
        return self._quotas_over[namespace]

    def quotas_including(self, namespace: str) -> tuple[Quota, ...]:
        """A namespace whose labels are unknown counts against every quota that might select it."""
        if namespace not in self._quotas_including:
            quotas = (self._quotas[name] for name in sorted(self._candidates(namespace)))
            self._quotas_including[namespace] = tuple(
                q for q in quotas if is_member(q.members, namespace, self._known) is not False
            )
        return self._quotas_including[namespace]

    def of_quota(self, quota: Quota) -> Usage:
        if self._by_quota is None:
            self._by_quota = {name: Usage() for name in self._quotas}
            for namespace, usage in self.by_namespace.items():
                self._charge(namespace, usage, 1)
        return self._by_quota[quota.name]

    def holders_of(self, name: str) -> set[str]:
        """The UIDs of the pods that count against that quota."""
        quota = self._quotas[name]
        self.of_quota(quota)
        members = (n for n in self._charged.get(name, ()) if quota in self.quotas_including(n))
        return {uid for namespace in members for uid in self._holders.get(namespace, ())}

    def _charge(self, namespace: str, usage: Usage, sign: int) -> None:
        if self._by_quota:
            for quota in self.quotas_including(namespace):
                self._by_quota[quota.name].add(usage, sign)
                self._charged.setdefault(quota.name, set()).add(namespace)

    def _candidates(self, namespace: str) -> Collection[str]:
        """Spares trying thousands of selectors on each of thousands of namespaces."""
        facts = self._known.get(namespace)
        if facts is None:
            return self._quotas.keys()
        if self._by_clue is None:
            self._by_clue = {}
            for quota in self._quotas.values():
                for clue in _clues(quota.members):
                    self._by_clue.setdefault(clue, []).append(quota.name)
        clues = (None, namespace, *facts.labels.items())
        return {name for clue in clues for name in self._by_clue.get(clue, ())}


def _clues(members: Members) -> Iterator[Hashable]:
    """Every member has one of these names or labels. None stands for any namespace."""
    yield from members.namespaces
    if selector := members.namespace_selector:
        needed = [[label] for label in selector.match_labels.items()]
        listing = (r for r in selector.match_expressions if r.operator == "In")
        needed += [[(r.key, value) for value in r.values] for r in listing]
        yield from needed[0] if needed else [None]
