"""Writes each quota's use into its status, where ``kubectl get`` shows it."""

import asyncio
import logging
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.feed import QUOTAS
from gpushare.kube.watch import Mirror, follow
from gpushare.model.sizes import format_bandwidth, format_size
from gpushare.placement.ledger import Ledger
from gpushare.placement.quotas import quota_use
from gpushare.scheduler.leadership import Leadership

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1.0


def quota_status(ledger: Ledger, name: str) -> Json:
    quota, use = ledger.quotas[name], quota_use(ledger, name)
    status: Json = {
        "gpuMemory": format_size(use.gpu_memory_mib),
        "rdmaBandwidth": format_bandwidth(use.rdma_gbps),
        "pods": use.pods,
    }
    if quota.model_mib:
        status["models"] = {m: format_size(use.model_mib.get(m, 0)) for m in quota.model_mib}
    if quota.problem:
        status["problem"] = quota.problem
    return status


async def keep_quota_status(api: Client, ledger: Ledger, leadership: Leadership) -> None:
    stored = Mirror()

    async def write_for_ever() -> NoReturn:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            for quota in list(stored.objects.values()):
                name = quota["metadata"]["name"]
                if not leadership.leading or name not in ledger.quotas:
                    continue
                status = quota_status(ledger, name)
                if status != quota.get("status"):
                    change = [{"op": "add", "path": "/status", "value": status}]
                    try:
                        await api.patch(f"{QUOTAS}/{name}/status", change, "json")
                    except ApiError as error:
                        log.warning('the status of quota "%s" is stale: %s', name, error)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(api, QUOTAS, stored))
        tasks.create_task(write_for_ever())
