"""The most that each container has used of each GPU, which a scrape would mostly miss."""

from collections.abc import Iterable, Mapping

from gpushare.agent.usage.attribution import ContainerUse
from gpushare.agent.usage.gpu_time import UseKey


def raise_peaks(peaks: Mapping[UseKey, int], uses: Iterable[ContainerUse]) -> dict[UseKey, int]:
    """Containers that have gone are dropped. One that was never read has no peak."""
    raised = {}
    for use in uses:
        key = use.tenant.uid, use.container, use.gpu
        if known := [size for size in (peaks.get(key), use.used_bytes) if size is not None]:
            raised[key] = max(known)
    return raised
