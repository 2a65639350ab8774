"""One look at a cluster with a user's own credentials, for the command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpushare.kube.ceilings import read_ceilings
from gpushare.kube.client import ApiError, Client
from gpushare.kube.feed import PODS
from gpushare.kube.queues import read_queues
from gpushare.kube.snapshot import read_ledger
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.installation import Installation
from gpushare.model.objects import Pod
from gpushare.placement.explain.accelerators import AcceleratorBook
from gpushare.placement.ledger import Ledger
from gpushare.placement.settings import PlacementSettings

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
CATALOGUE = "gpushare-catalogue"


class NotInstalledError(GpushareError):
    pass


@dataclass(frozen=True)
class Survey:
    installation: Installation
    ledger: Ledger
    # Unread, so that a mistake in it stops only the commands that need it.
    catalogue: str = ""
    accelerators: AcceleratorBook = field(default_factory=AcceleratorBook)


async def read_survey(api: Client) -> Survey:
    installation, catalogue = await read_installation(api)
    settings = placement_settings(installation)
    accelerators = AcceleratorBook()

    def count(path: str, resource: Any) -> None:
        if path == PODS:
            accelerators.add_pod(resource)
        elif path == "/api/v1/nodes":
            accelerators.add_node(resource)

    ledger = await read_ledger(api, settings, installation.namespace, count)
    await read_ceilings(api, ledger)
    if installation.volcano:
        await read_queues(api, ledger)
    return Survey(installation, ledger, catalogue, accelerators)


def placement_settings(installation: Installation) -> PlacementSettings:
    return PlacementSettings().model_copy(
        update={
            "max_pods_per_gpu": installation.max_pods_per_gpu,
            "context_overhead_mib": installation.context_overhead,
        }
    )


async def read_installation(api: Client) -> tuple[Installation, str]:
    """With the catalogue's text."""
    namespace = await _find_namespace(api)
    found = await find(api, f"/api/v1/namespaces/{namespace}/configmaps/{CATALOGUE}")
    data: Mapping[str, str] = (found or {}).get("data") or {}
    if "installation.json" not in data:
        raise NotInstalledError(
            f"the ConfigMap {namespace}/{CATALOGUE} is missing or empty: "
            "run helm upgrade to restore it"
        )
    return Installation.from_json(data["installation.json"]), data.get("catalogue.json", "")


async def find(api: Client, path: str) -> Any:
    try:
        return await api.get(path)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def own_pods(api: Client, installation: Installation, component: str) -> list[Pod]:
    return await api.list(
        f"/api/v1/namespaces/{installation.namespace}/pods",
        labelSelector=f"app.kubernetes.io/name=gpushare,{names.COMPONENT_LABEL}={component}",
    )


def advice(error: GpushareError) -> str:
    """The error's message, with the fix if the API server's own words name none."""
    status = error.status if isinstance(error, ApiError) else None
    if status == 401:
        return "the cluster does not accept this context's credentials: log in again"
    if status == 403 and any(f"cannot {verb} resource" in str(error) for verb in ("get", "list")):
        return (
            f"{error}. An administrator can add you to the chart's value `users`, "
            "and give you the role `edit` in your namespace"
        )
    if status == 0:
        return f"{error}. Check the network, and the context's server in the kubeconfig"
    return str(error)


async def _find_namespace(api: Client) -> str:
    """Only cluster-scoped objects are trusted: any user could name a ConfigMap like ours."""
    webhooks = await find(api, f"{ADMISSION}/mutatingwebhookconfigurations/gpushare")
    for webhook in (webhooks or {}).get("webhooks") or ():
        if service := webhook["clientConfig"].get("service"):
            return str(service["namespace"])
    path = f"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{names.SCHEDULER}"
    for subject in (await find(api, path) or {}).get("subjects") or ():
        if subject.get("namespace"):
            return str(subject["namespace"])
    raise NotInstalledError("gpushare is not installed: install its Helm chart")
