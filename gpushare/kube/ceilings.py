"""Tells a ledger what ResourceQuotas and LimitRanges allow of GPU memory, for resizes."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.limit_ranges import LIMIT_RANGES
from gpushare.kube.watch import Follow, follow, list_into
from gpushare.model.resize.ceilings import Ceiling, read_limit_range, read_resource_quota
from gpushare.placement.ledger import Ledger

_RESOURCE_QUOTAS = "/api/v1/resourcequotas"
_READERS: dict[str, Callable[[Json], Iterable[Ceiling]]] = {
    _RESOURCE_QUOTAS: read_resource_quota,
    LIMIT_RANGES: read_limit_range,
}


def follow_ceilings(api: Client, ledger: Ledger) -> list[Coroutine[None, None, None]]:
    ledger.resizes.unlisted.update(_READERS)
    return [follow(api, path, _CeilingSink(ledger, path), True) for path in _READERS]


async def follow_resource_quotas(api: Client, ledger: Ledger, follow: Follow) -> None:
    """What ``read_ceilings`` reads, for a command that stays."""
    await follow(api, _RESOURCE_QUOTAS, _CeilingSink(ledger, _RESOURCE_QUOTAS), True)


async def read_ceilings(api: Client, ledger: Ledger) -> None:
    """For a command: only where they may hold a pod back, and as far as the user may read them."""

    async def read(namespace: str) -> None:
        path = f"/api/v1/namespaces/{namespace}/resourcequotas"
        try:
            await list_into(api, path, _CeilingSink(ledger, _RESOURCE_QUOTAS).put)
        except ApiError as error:
            if error.status != 403:
                raise

    await asyncio.gather(*map(read, ledger.resizes.grown))


class _CeilingSink:
    def __init__(self, ledger: Ledger, path: str) -> None:
        self._ledger, self._book, self._path = ledger, ledger.resizes, path

    def put(self, resource: Json) -> None:
        metadata, ceilings = resource["metadata"], _READERS[self._path](resource)
        if self._book.set_ceilings(metadata["uid"], metadata["namespace"], ceilings):
            self._ledger.openings += 1

    def drop(self, uid: str, name: str) -> None:
        if self._book.remove_ceilings(uid):
            self._ledger.openings += 1

    def synced(self, current: bool) -> None:
        if current and self._path in self._book.unlisted:
            self._book.unlisted.remove(self._path)
            self._ledger.openings += 1
