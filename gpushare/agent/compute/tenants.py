"""What the arbiter is told of the node's containers. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from gpushare.agent.pod_volumes import account_folder, hook_folder
from gpushare.agent.pods import Tenant
from gpushare.agent.usage.gpu_time import UseKey
from gpushare.hook.arbiter import ACTIVITY_NAME, GATE_NAME, TimeAccount, TimeTenant
from gpushare.model.cards.compute import LEAST_WEIGHT, WHOLE_CARD, ComputeGrant


def time_tenants(tenants: Collection[Tenant], pods: Path) -> Iterator[TimeTenant]:
    """A container with whole GPUs has no hook, and no neighbour to give way to."""
    scales = _scales(tenants)
    for tenant in tenants:
        root = pods / tenant.uid
        for part in tenant.live_parts():
            if not (part.compute and part.hooked):
                continue
            activity = account_folder(pods, tenant.uid, part.name) / ACTIVITY_NAME
            gate = hook_folder(pods, tenant.uid, part.name) / GATE_NAME
            scaled = part.compute.weight * scales.get(part.gpus[0].uuid, 1)
            yield TimeTenant(
                key=f"{tenant.uid}/{part.name}",
                gpus=tuple(gpu.uuid for gpu in part.gpus),
                root=root,
                activity=str(activity.relative_to(root)),
                gate=str(gate.relative_to(root)),
                percent=_promised(part.compute) or scaled,
                limit_percent=part.compute.limit_percent,
                compute_class=part.compute.compute_class,
                measure_only=not part.compute.controlled,
            )


def _promised(compute: ComputeGrant) -> int:
    return compute.percent if compute.guaranteed else 0


def _scales(tenants: Collection[Tenant]) -> dict[str, float]:
    """By GPU: what keeps the weights of those without a guarantee within what guarantees leave."""
    promised, others = Counter[str](), Counter[str]()
    for tenant in tenants:
        for part in tenant.live_parts():
            if part.compute and part.controlled and part.name in tenant.running:
                if percent := _promised(part.compute):
                    promised[part.gpus[0].uuid] += percent
                else:
                    others[part.gpus[0].uuid] += part.compute.weight
    return {
        uuid: min(1, max(WHOLE_CARD - promised[uuid], LEAST_WEIGHT) / weight)
        for uuid, weight in others.items()
        if promised[uuid]
    }


def use_key(account: TimeAccount) -> UseKey:
    uid, _, container = account.key.partition("/")
    return uid, container, account.gpu
