"""What ``doctor`` looks at. It only reads, and asks for one dry run."""

import asyncio
import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.feed import POOLS, QUOTAS
from gpushare.kube.limit_ranges import LIMIT_RANGES
from gpushare.kube.queues import QUEUES
from gpushare.kube.survey import ADMISSION, find, own_pods, read_installation, read_survey
from gpushare.model import names
from gpushare.model.installation import Installation
from gpushare.model.objects import Node, Pod
from gpushare.placement.ledger import Ledger

VOLCANO_CONFIG = "volcano-scheduler-configmap"
# Passes Pod Security's restricted level.
CONFINED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_DRA = "/apis/resource.k8s.io/v1"
_OUR_REFUSAL = re.compile(r"""webhook "[^"]*gpushare\.io"|ValidatingAdmissionPolicy 'gpushare""")


@dataclass(frozen=True)
class Evidence:
    """None or empty where an object does not exist, or could not be read."""

    installation: Installation
    now: datetime
    catalogue: str = ""
    ledger: Ledger | None = None
    missing_crds: Sequence[str] = ()
    mutating: Json | None = None
    validating: Json | None = None
    volcano_webhook: Json | None = None
    policies: Sequence[Json] = ()
    policy_bindings: Sequence[Json] = ()
    # A pod that asks, as admission returned it, or the refusal.
    trial: Json | ApiError | None = None
    schedulers: Sequence[Pod] = ()
    lease: Json | None = None
    runtime_class: Json | None = None
    daemon_sets: Sequence[Json] = ()
    agents: Sequence[Pod] = ()
    nodes: Sequence[Node] = ()
    resource_quotas: Sequence[Json] = ()
    limit_ranges: Sequence[Json] = ()
    volcano_queues: Sequence[Json] = ()
    volcano_configs: Sequence[Json] = ()
    # The API server's description of the API for dynamic resource allocation.
    dra_api: Json | None = None
    resource_slices: Sequence[Json] = ()
    # Why fields could not be read, by their names. Checks that need them are not made.
    unread: Mapping[str, str] = field(default_factory=dict)


async def gather_evidence(api: Client, namespace: str) -> Evidence:
    """``namespace`` is where the dry run is made."""
    installation, catalogue = await read_installation(api)
    own = f"namespaces/{installation.namespace}"
    reads: dict[str, Awaitable[Any]] = {
        "ledger": _ledger(api),
        "missing_crds": _missing_crds(api),
        "mutating": find(api, f"{ADMISSION}/mutatingwebhookconfigurations/gpushare"),
        "validating": find(api, f"{ADMISSION}/validatingwebhookconfigurations/gpushare"),
        "policies": api.list(f"{ADMISSION}/validatingadmissionpolicies"),
        "policy_bindings": api.list(f"{ADMISSION}/validatingadmissionpolicybindings"),
        "trial": _trial(api, namespace),
        "schedulers": own_pods(api, installation, "scheduler"),
        "lease": find(api, f"/apis/coordination.k8s.io/v1/{own}/leases/{names.SCHEDULER}"),
        "daemon_sets": api.list(
            f"/apis/apps/v1/{own}/daemonsets", labelSelector=f"{names.COMPONENT_LABEL}=agent"
        ),
        "agents": own_pods(api, installation, "agent"),
        "nodes": api.list("/api/v1/nodes"),
        "resource_quotas": api.list("/api/v1/resourcequotas"),
        "limit_ranges": api.list(LIMIT_RANGES),
        "volcano_queues": _if_served(api.list(QUEUES)),
        "dra_api": find(api, _DRA),
    }
    if installation.device_handover == "dra":
        ours = api.list(f"{_DRA}/resourceslices", fieldSelector=f"spec.driver={names.DOMAIN}")
        reads["resource_slices"] = _if_served(ours)
    if name := installation.runtime_class_name:
        reads["runtime_class"] = find(api, f"/apis/node.k8s.io/v1/runtimeclasses/{name}")
    if installation.volcano:
        path = f"{ADMISSION}/mutatingwebhookconfigurations/gpushare-volcano"
        reads["volcano_webhook"] = find(api, path)
        selector = f"metadata.name={VOLCANO_CONFIG}"
        reads["volcano_configs"] = api.list("/api/v1/configmaps", fieldSelector=selector)
    found, unread = {}, {}

    async def collect(name: str) -> None:
        try:
            found[name] = await reads[name]
        except ApiError as error:
            unread[name] = str(error)

    # Taken first, so that a slow read cannot make the Lease look stale.
    now = datetime.now(UTC)
    await asyncio.gather(*map(collect, reads))
    return Evidence(installation, now, catalogue, **found, unread=unread)


async def _ledger(api: Client) -> Ledger:
    return (await read_survey(api)).ledger


async def _missing_crds(api: Client) -> list[str]:
    return [path.rpartition("/")[2] for path in (QUOTAS, POOLS) if not await find(api, path)]


async def _if_served(listing: Awaitable[list[Json]]) -> list[Json]:
    try:
        return await listing
    except ApiError as error:
        if error.status != 404:
            raise
        return []


async def _trial(api: Client, namespace: str) -> Json | ApiError:
    pod = {
        "metadata": {"generateName": "gpushare-doctor-", "annotations": {names.GPU_MEMORY: "4Gi"}},
        "spec": {"containers": [{"name": "main", "image": "none", "securityContext": CONFINED}]},
    }
    try:
        return await api.create(f"/api/v1/namespaces/{namespace}/pods", pod, dryRun="All")
    except ApiError as error:
        if _OUR_REFUSAL.search(str(error)):
            return error
        # The user's rights or the namespace's own rules stopped it, which says nothing of ours.
        raise ApiError(error.status, f"{error}. Name a namespace for it with -n") from None
