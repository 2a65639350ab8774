"""Kubernetes' own limits on GPU memory. They go by resources, which a resize cannot change."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from gpushare.model import names
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB


class Ceiling(NamedTuple):
    # The object that sets it, as messages name it.
    owner: str
    over: Literal["namespace", "Pod", "Container"]
    # None where gpushare cannot tell what counts against it.
    mib: int | None


def read_resource_quota(quota: dict[str, Any]) -> Iterator[Ceiling]:
    owner, spec = f'ResourceQuota "{quota["metadata"]["name"]}"', quota.get("spec") or {}
    hard, scoped = spec.get("hard") or {}, spec.get("scopes") or spec.get("scopeSelector")
    if (amount := hard.get(f"requests.{names.GPU_MEMORY}")) is not None:
        yield Ceiling(owner, "namespace", None if scoped else _mib(amount))
    if f"requests.{names.GPU_MEMORY_BLOCKS}" in hard:
        yield Ceiling(owner, "namespace", None)


def read_limit_range(limit_range: dict[str, Any]) -> Iterator[Ceiling]:
    owner = f'LimitRange "{limit_range["metadata"]["name"]}"'
    for item in (limit_range.get("spec") or {}).get("limits") or ():
        most = (item.get("max") or {}).get(names.GPU_MEMORY)
        if most is not None and item.get("type") in ("Pod", "Container"):
            yield Ceiling(owner, item["type"], _mib(most))


def _mib(quantity: str) -> int:
    return int(parse_quantity(quantity) // MIB)
