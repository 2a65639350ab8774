"""Which idle pods to warn, which have had their notice, and when to ask again. No I/O.

It is all the leader's own. The next one warns anew, so no pod goes without a full notice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpushare.model.pod import PodFacts
from gpushare.model.quota import IdleRule, Quota
from gpushare.model.sizes import format_duration
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import paced
from gpushare.placement.usage import is_member

_LONGEST_RECHECK_SECONDS = 60.0
# The API server keeps an event for an hour.
_REPEAT_SECONDS = 3000.0


@dataclass(frozen=True, slots=True)
class Notice:
    quota: str
    rule: IdleRule

    def warning(self) -> str:
        facts = f"It has run nothing on its GPUs for {format_duration(self.rule.after)} or more"
        if self.rule.action == "warn":
            return f'{facts}, so quota "{self.quota}" counts it as idle'
        return (
            f'{facts}. Under quota "{self.quota}" it may be evicted for a pod that waits, '
            f"unless it uses them within {format_duration(self.rule.notice_seconds)}"
        )


@dataclass(slots=True)
class _Case:
    pod: PodFacts
    # Those of all quotas over it.
    notices: Sequence[Notice]
    ask_at: float = 0.0
    idle_seconds: float | None = None
    # What it has been told in this idle time, and when first and last.
    told: Notice | None = None
    told_at: float = 0.0
    repeated_at: float = 0.0

    @property
    def due(self) -> Notice | None:
        """Where quotas overlap, the sternest one whose time has come."""
        passed = (n for n in self.notices if n.rule.after <= (self.idle_seconds or 0))
        return min(passed, key=lambda n: (n.rule.action != "evict", n.rule.after), default=None)


class Notices:
    def __init__(self) -> None:
        self._cases: dict[str, _Case] = {}

    def follow(self, ledger: Ledger) -> None:
        """Keeps to the running pods that hold a GPU under an idle rule."""
        before, self._cases = self._cases, {}
        if not any(quota.idle for quota in ledger.quotas.values()):
            return
        by_namespace: dict[str, list[Notice]] = {}
        for pod, grant in paced(list(ledger.holders())):
            if pod.namespace not in by_namespace:
                by_namespace[pod.namespace] = _notices_for(ledger, pod.namespace)
            notices = by_namespace[pod.namespace]
            if (
                notices
                and pod.node
                and not pod.terminating
                and any(c.gpus for c in grant.containers)
            ):
                case = self._cases[pod.uid] = before.get(pod.uid) or _Case(pod, notices)
                if case.notices != notices:
                    case.notices, case.ask_at = notices, 0

    def nodes_to_ask(self, now: float) -> set[str]:
        return {case.pod.node or "" for case in self._cases.values() if case.ask_at <= now}

    def hear(self, answers: Mapping[str, Mapping[str, float]], now: float) -> None:
        """By node, then by pod UID: seconds idle. A pod that its node left out is not idle."""
        for uid, case in self._cases.items():
            if (answer := answers.get(case.pod.node or "")) is None:
                continue
            seconds = case.idle_seconds = answer.get(uid)
            if seconds is not None and not (case.due and seconds >= now - case.told_at):
                case.told = None
            # No pod can come to a rule's time sooner than by staying idle from now on.
            waits = [n.rule.after - (seconds or 0) for n in case.notices]
            waits = [wait for wait in waits if wait > 0]
            if seconds is None or case.due:
                waits += [_LONGEST_RECHECK_SECONDS, *(n.rule.notice_seconds for n in case.notices)]
            case.ask_at = now + min(waits)

    def to_warn(self, now: float) -> list[tuple[PodFacts, Notice]]:
        return [
            (case.pod, due)
            for case in self._cases.values()
            if (due := case.due) and (due != case.told or now - case.repeated_at > _REPEAT_SECONDS)
        ]

    def warned(self, pod: PodFacts, notice: Notice, now: float) -> None:
        case = self._cases[pod.uid]
        if case.told != notice:
            case.told, case.told_at = notice, now
        case.repeated_at = now

    def evictable(self, now: float) -> dict[str, Notice]:
        """By UID: pods that were told that they may be evicted, and have been idle ever since."""
        return {
            uid: told
            for uid, case in self._cases.items()
            if (told := case.told)
            and told == case.due
            and told.rule.action == "evict"
            and now - case.told_at >= told.rule.notice_seconds
        }


def _notices_for(ledger: Ledger, namespace: str) -> list[Notice]:
    def applies(quota: Quota) -> bool:
        return bool(is_member(quota.members, namespace, ledger.namespaces))

    quotas = ledger.usage.quotas_including(namespace)
    return [Notice(quota.name, quota.idle) for quota in quotas if quota.idle and applies(quota)]
