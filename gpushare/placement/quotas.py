"""What quotas leave for a namespace. Every quota that includes it applies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpushare.model.request import is_model
from gpushare.model.sizes import format_bandwidth, format_size
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.usage import Usage, is_member


@dataclass(frozen=True, slots=True)
class QuotaUse:
    """Reservations included."""

    gpu_memory_mib: int
    rdma_gbps: int
    # For each model that the quota caps.
    model_mib: Mapping[str, int]
    pods: int


class Cap(NamedTuple):
    """One limit of one quota: on RDMA, on the memory of one model, or on all GPU memory."""

    quota: str
    limit: int
    used: int
    model: str | None = None
    rdma: bool = False

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used)

    def covers(self, card_name: str) -> bool:
        return not self.rdma and (self.model is None or is_model(card_name, self.model))

    def charge(self, usage: Usage) -> int:
        if self.rdma:
            return usage.rdma_gbps
        return sum(mib for card, mib in usage.card_mib.items() if self.covers(card))

    def refusal(self, need: int) -> Refusal:
        show = format_bandwidth if self.rdma else format_size
        what = " of RDMA" if self.rdma else f" on {self.model}" if self.model else ""
        topic = f'quota "{self.quota}": {show(self.used)} of {show(self.limit)}{what} in use'
        message = f"{topic}, this pod needs {show(need)}"
        return Refusal(Cause.QUOTA, message, need <= self.limit, topic, need - self.left)


def quota_use(ledger: Ledger, name: str) -> QuotaUse:
    quota = ledger.quotas[name]
    usage = ledger.usage.of_quota(quota)
    by_model = {model: Cap(name, 0, 0, model).charge(usage) for model in quota.model_mib}
    return QuotaUse(sum(usage.card_mib.values()), usage.rdma_gbps, by_model, usage.pods)


def caps_on(ledger: Ledger, namespace: str) -> Sequence[Cap] | Refusal:
    """A refusal when what is left cannot be known."""
    caps = []
    for quota in ledger.usage.quotas_over(namespace):
        if is_member(quota.members, namespace, ledger.namespaces) is None:
            return unknown_namespace(Cause.QUOTA, namespace)
        if quota.problem:
            return Refusal(Cause.QUOTA, f'quota "{quota.name}" is invalid: {quota.problem}')
        usage = ledger.usage.of_quota(quota)
        if usage.unreadable_pods:
            return Refusal(
                Cause.QUOTA,
                f'quota "{quota.name}": one of its pods has no readable grant, '
                "so its use is unknown",
            )
        limits = [(quota.gpu_memory_mib, None, False), (quota.rdma_gbps, None, True)]
        for limit, model, rdma in (*limits, *((v, m, False) for m, v in quota.model_mib.items())):
            if limit is not None:
                used = Cap(quota.name, limit, 0, model, rdma).charge(usage)
                caps.append(Cap(quota.name, limit, used, model, rdma))
    return caps


def quota_refusal(caps: Iterable[Cap], usage: Usage) -> Refusal | None:
    """A cap that is already exceeded stops only pods that would add to it."""
    return next((cap.refusal(need) for cap in caps if (need := cap.charge(usage)) > cap.left), None)


def unknown_namespace(cause: Cause, namespace: str) -> Refusal:
    return Refusal(
        cause,
        f'the labels of namespace "{namespace}" are not known yet, and a {cause} selects by label',
    )
