"""Finds objects that admission would warn of, but that are older than gpushare or were let pass."""

from collections.abc import Iterable

from gpushare.admission.capacity import Capacity
from gpushare.admission.findings import Finding
from gpushare.admission.traps.deserved import deserved_traps
from gpushare.admission.traps.namespace_rules import limit_range_traps, resource_quota_traps
from gpushare.inspect.diagnosis import Diagnoses, warning
from gpushare.inspect.evidence import Evidence
from gpushare.kube.client import Json


def limit_ranges(evidence: Evidence) -> Diagnoses:
    for limit_range in evidence.limit_ranges:
        yield from _warnings("LimitRange", limit_range, limit_range_traps(limit_range))


def resource_quotas(evidence: Evidence) -> Diagnoses:
    assert evidence.ledger
    for quota in evidence.resource_quotas:
        opted = Capacity(evidence.ledger, quota["metadata"]["namespace"]).bare_gpu is not None
        traps = resource_quota_traps(quota, opted, evidence.installation.translates)
        yield from _warnings("ResourceQuota", quota, traps)


def deserved(evidence: Evidence) -> Diagnoses:
    handover = evidence.installation.device_handover or "envvar"
    # Volcano writes the root queue's amounts itself.
    for queue in evidence.volcano_queues if evidence.installation.volcano else ():
        if queue["metadata"]["name"] != "root":
            yield from _warnings("Queue", queue, deserved_traps(queue, handover))


def _warnings(kind: str, resource: Json, traps: Iterable[Finding]) -> Diagnoses:
    name, namespace = resource["metadata"]["name"], resource["metadata"].get("namespace")
    kubectl, place = (f"kubectl -n {namespace}", f"{namespace}/") if namespace else ("kubectl", "")
    for trap in traps:
        yield warning(f"{kind} {place}{name}: {trap}", f"{kubectl} edit {kind.lower()} {name}")
