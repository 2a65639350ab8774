"""What the arbiter is told of the node's containers. No I/O."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpushare.agent.pod_volumes import account_folder, hook_folder
from gpushare.agent.pods import Tenant
from gpushare.agent.usage.gpu_time import UseKey
from gpushare.hook.arbiter import ACTIVITY_NAME, GATE_NAME, TimeAccount, TimeTenant


def time_tenants(tenants: Iterable[Tenant], pods: Path) -> Iterator[TimeTenant]:
    """A container with whole GPUs has no hook, and no neighbour to give way to."""
    for tenant in tenants:
        root = pods / tenant.uid
        for part in tenant.live_parts():
            if not (part.compute and part.hooked):
                continue
            activity = account_folder(pods, tenant.uid, part.name) / ACTIVITY_NAME
            gate = hook_folder(pods, tenant.uid, part.name) / GATE_NAME
            yield TimeTenant(
                key=f"{tenant.uid}/{part.name}",
                gpus=tuple(gpu.uuid for gpu in part.gpus),
                root=root,
                activity=str(activity.relative_to(root)),
                gate=str(gate.relative_to(root)),
                percent=part.compute.weight,
                limit_percent=part.compute.limit_percent,
                compute_class=part.compute.compute_class,
                measure_only=not part.compute.controlled,
            )


def use_key(account: TimeAccount) -> UseKey:
    uid, _, container = account.key.partition("/")
    return uid, container, account.gpu
