"""Kubernetes' rule for what a pod needs when its containers do not all run at once."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Literal, TypeVar

Kind = Literal["init", "sidecar", "app"]
K = TypeVar("K", bound=Hashable)


def peak_use(containers: Iterable[tuple[Kind, Mapping[K, int]]]) -> dict[K, int]:
    """The most of each thing in use at one time, given containers in the order they start.

    A plain init container runs alone but for the sidecars started before it.
    """
    lasting: dict[K, int] = {}
    peak: dict[K, int] = {}
    for kind, use in containers:
        for key, amount in use.items():
            total = lasting.get(key, 0) + amount
            if kind != "init":
                lasting[key] = total
            peak[key] = max(peak.get(key, 0), total)
    return peak
