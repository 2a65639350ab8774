"""The caps on a pod: those of every quota that includes its namespace, and of its queue."""

from collections.abc import Sequence

from gpushare.model.pod import PodFacts
from gpushare.model.resources import Resource
from gpushare.placement.caps import Cap, caps_of
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.resize.ceilings import newcomer_over_ceiling
from gpushare.placement.usage import Usage, is_member

_NO_GUARANTEE = Refusal(Cause.QUOTA, "it does not borrow, and no quota guarantees it anything")


def quota_use(ledger: Ledger, name: str) -> Usage:
    """A copy, reservations included."""
    use = Usage()
    use.add(ledger.usage.of_quota(ledger.quotas[name]))
    return use


def caps_on(ledger: Ledger, pod: PodFacts) -> Sequence[Cap] | Refusal:
    """A refusal when what is left cannot be known, or a ResourceQuota has none left."""
    if ledger.resizes.grown and (refusal := newcomer_over_ceiling(ledger, pod)):
        return refusal
    caps = []
    for quota in ledger.usage.quotas_over(pod.namespace):
        if is_member(quota.members, pod.namespace, ledger.namespaces) is None:
            return unknown_namespace(Cause.QUOTA, pod.namespace)
        if quota.problem:
            return Refusal(Cause.QUOTA, f'quota "{quota.name}" is invalid: {quota.problem}')
        usage = ledger.usage.of_quota(quota)
        own = caps_of(Cause.QUOTA, quota.name, usage, quota.limits, quota.model_mib)
        if isinstance(own, Refusal):
            return own
        caps += own
    if pod.request and not pod.request.borrow:
        if not (guarantees := guarantees_over(ledger, pod.namespace)):
            return _NO_GUARANTEE
        caps += guarantees
    of_queue = ledger.queues.caps_on(pod)
    return of_queue if isinstance(of_queue, Refusal) else [*caps, *of_queue]


def guarantees_over(ledger: Ledger, namespace: str) -> list[Cap]:
    return [
        Cap(Cause.QUOTA, q.name, r, amount, ledger.usage.of_quota(q).total(r), guarantee=True)
        for q in ledger.usage.quotas_over(namespace)
        if q.guaranteed and is_member(q.members, namespace, ledger.namespaces)
        for r, amount in q.guaranteed.items()
    ]


def borrowed(ledger: Ledger, name: str, resource: Resource) -> int:
    quota = ledger.quotas[name]
    return max(0, ledger.usage.of_quota(quota).total(resource) - quota.guaranteed.get(resource, 0))


def charged_caps(ledger: Ledger, pod: PodFacts, caps: Sequence[Cap]) -> list[Cap]:
    """Those of the caps that this booked pod counts against."""
    if not caps:
        return []
    owners = {(Cause.QUOTA, quota.name) for quota in ledger.usage.quotas_over(pod.namespace)}
    owners.update((Cause.QUEUE, name) for name in ledger.queues.charged_for(pod.uid))
    return [cap for cap in caps if (cap.cause, cap.owner) in owners]


def unknown_namespace(cause: Cause, namespace: str) -> Refusal:
    return Refusal(
        cause,
        f'the labels of namespace "{namespace}" are not known yet, and a {cause} selects by label',
    )
