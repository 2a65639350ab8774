"""Holds grants to ResourceQuotas and LimitRanges where a resize hides part of them from those."""

from gpushare.model.grant import Grant
from gpushare.model.lifetime import peak_use
from gpushare.model.pod import PodFacts
from gpushare.model.request import ContainerRequest
from gpushare.model.resize.ceilings import Ceiling
from gpushare.model.resources import GPU_MEMORY
from gpushare.model.sizes import format_sizes
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Cause, Refusal

_UNLISTED = Refusal(Cause.QUOTA, "the ResourceQuotas and LimitRanges are not known yet")


def growth_over_ceiling(ledger: Ledger, pod: PodFacts, grown: Grant) -> Refusal | None:
    assert pod.grant
    if ledger.resizes.unlisted:
        return _UNLISTED
    total = sum(grown.gpu_use().values())
    changed = (part for part in grown.containers if part not in pod.grant.containers)
    sizes = {"Pod": total, "Container": max(sum(g.memory_mib for g in c.gpus) for c in changed)}
    for ceiling in ledger.resizes.ceilings(pod.namespace):
        if ceiling.mib is None:
            why = "has scopes or counts blocks, so gpushare cannot charge a resize to it"
            return Refusal(Cause.QUOTA, f"{ceiling.owner} {why}")
        if ceiling.over == "namespace":
            # The ResourceQuota has promised these their part already.
            waiting = (p for p in ledger.waiting() if p.namespace == pod.namespace)
            promised = sum(_counted(ledger, p) for p in waiting if not ledger.reservation(p.uid))
            used = _granted(ledger, pod.namespace) + promised
            more = total - sum(pod.grant.gpu_use().values())
            counted = "resizes and waiting pods" if promised else "resizes"
            if refusal := _over(ceiling, used, more, "this resize", counted):
                return refusal
        elif sizes[ceiling.over] > ceiling.mib:
            most, wanted = format_sizes(ceiling.mib, sizes[ceiling.over])
            whom = ceiling.over.lower()
            return Refusal(Cause.QUOTA, f"{ceiling.owner} allows a {whom} {most}, not {wanted}")
    return None


def newcomer_over_ceiling(ledger: Ledger, pod: PodFacts) -> Refusal | None:
    """For a pod that a ResourceQuota let in without knowing how much others had grown."""
    if pod.node or pod.namespace not in ledger.resizes.grown or not (need := _counted(ledger, pod)):
        return None
    if ledger.resizes.unlisted:
        return _UNLISTED
    used = _granted(ledger, pod.namespace)
    quotas = (c for c in ledger.resizes.ceilings(pod.namespace) if c.over == "namespace")
    return next(filter(None, (_over(c, used, need, "this pod", "resizes") for c in quotas)), None)


def _over(ceiling: Ceiling, used: int, need: int, who: str, counted: str) -> Refusal | None:
    if ceiling.mib is None or not need or used + need <= ceiling.mib:
        return None
    taken, hard, needed = format_sizes(used, ceiling.mib, need)
    figures = f"{taken} of {hard} in use with {counted} counted, {who} needs {needed}"
    return Refusal(Cause.QUOTA, f"{ceiling.owner}: {figures}")


def _granted(ledger: Ledger, namespace: str) -> int:
    usage = ledger.usage.by_namespace.get(namespace)
    return usage.total(GPU_MEMORY) if usage else 0


def _counted(ledger: Ledger, pod: PodFacts) -> int:
    """A share counts on the smallest card, as in the pod's resources."""

    def each(c: ContainerRequest) -> int:
        cards = (mib for _, (model, mib) in ledger.cards_by_zone if c.allows(model))
        return c.gpu_memory_mib or c.memory_on(min(cards, default=0))

    containers = pod.request.containers if pod.request else ()
    return peak_use((c.kind, {0: c.gpu_count * each(c)}) for c in containers).get(0, 0)
