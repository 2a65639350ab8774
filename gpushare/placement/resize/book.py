"""What the ledger knows of resizes."""

from collections.abc import Iterable, Iterator

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.model.resize.ceilings import Ceiling


class ResizeBook:
    def __init__(self) -> None:
        # By UID, the pods whose ask has no answer yet, oldest ask first.
        self.open: dict[str, PodFacts] = {}
        # Grown grants that have been sent, each for the version of its pod that is in `open`.
        self.sent: dict[str, Grant] = {}
        # By namespace, how many grants exceed what their pods' resources say.
        self.grown: dict[str, int] = {}
        # The collections of ceilings that have yet to be listed.
        self.unlisted: set[str] = set()
        self._ceilings: dict[str, dict[str, tuple[Ceiling, ...]]] = {}
        self._namespace_of: dict[str, str] = {}

    def set_pod(self, pod: PodFacts) -> bool:
        """Whether a sent grant is no longer booked. A later version has it, or else voids it."""
        known = self.open.get(pod.uid)
        if pod.resize and not pod.finished:
            self.open[pod.uid] = pod
        elif known:
            del self.open[pod.uid]
        return bool(known and known.resize != pod.resize and self.sent.pop(pod.uid, None))

    def remove_pod(self, uid: str) -> None:
        self.open.pop(uid, None)
        self.sent.pop(uid, None)

    def ceilings(self, namespace: str) -> Iterator[Ceiling]:
        return (ceiling for each in self._ceilings.get(namespace, {}).values() for ceiling in each)

    def set_ceilings(self, uid: str, namespace: str, ceilings: Iterable[Ceiling]) -> bool:
        """Those of one object. Returns whether they have changed."""
        found = tuple(ceilings)
        if not found:
            return self.remove_ceilings(uid)
        known = self._ceilings.setdefault(namespace, {})
        changed = known.get(uid) != found
        known[uid], self._namespace_of[uid] = found, namespace
        return changed

    def remove_ceilings(self, uid: str) -> bool:
        if (namespace := self._namespace_of.pop(uid, None)) is None:
            return False
        del self._ceilings[namespace][uid]
        if not self._ceilings[namespace]:
            del self._ceilings[namespace]
        return True
