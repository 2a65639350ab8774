"""Why the waiting pods that are on show wait.

Each answer costs dry runs over all nodes, so like pods share one, and no page waits for it.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NoReturn

from gpushare.dashboard.pacing import Pace
from gpushare.dashboard.pod_notes import PodNotes
from gpushare.inspect.explain import Explanation, explain
from gpushare.kube.survey import Survey
from gpushare.model import names
from gpushare.model.pod import unschedulable_message
from gpushare.placement.waiting import likeness

_KEPT_SECONDS = 10
_TICK_SECONDS = 0.05
_BATCH_SECONDS = 0.05


@dataclass(slots=True)
class _SharedReason:
    # One of the pods that it is for, and when one was last shown.
    uid: str
    shown: float
    told: Explanation | None = None
    changes: int = -1


class WaitReasons:
    """``changes`` counts what has happened in the cluster."""

    def __init__(self, survey: Survey, notes: PodNotes, changes: Callable[[], int]) -> None:
        self._survey, self._notes, self._changes = survey, notes, changes
        self._answers: dict[Hashable, _SharedReason] = {}
        self._refreshing = Pace(0.5)

    def of(self, uid: str) -> Explanation | None:
        """The latest answer, for any thread. Asking keeps it up to date."""
        pod, resource = self._survey.ledger.pods.get(uid), self._notes.unplaced(uid)
        if pod is None or resource is None:
            return None
        kind = (
            *(likeness(pod), pod.scheduler, pod.group, pod.queue, pod.nominated_node, pod.problem),
            *(pod.pending.gates, pod.pending.node_rules, pod.pending.controller),
            *(pod.labels.get(names.POOLS_DIGEST), unschedulable_message(resource)),
        )
        answer = self._answers.setdefault(kind, _SharedReason(uid, time.monotonic()))
        answer.uid, answer.shown = uid, time.monotonic()
        return answer.told

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            shown = self._still_shown()
            if unanswered := [answer for answer in shown if not answer.told]:
                # The agents' answers must get through between long ones.
                await asyncio.sleep(self._work_out(unanswered) / 2)
            elif self._refreshing.due:
                with self._refreshing.working():
                    old = (answer for answer in shown if answer.changes != self._changes())
                    self._work_out(sorted(old, key=lambda answer: answer.changes))

    def _still_shown(self) -> list[_SharedReason]:
        """Of pods that still wait."""
        oldest, shown = time.monotonic() - _KEPT_SECONDS, []
        for kind, answer in self._answers.copy().items():
            if answer.shown < oldest:
                del self._answers[kind]
            elif self._notes.is_unplaced(answer.uid):
                shown.append(answer)
        return shown

    def _work_out(self, answers: list[_SharedReason]) -> float:
        """At least the first. Gives the seconds that it took, in which its loop stood still."""
        began = time.monotonic()
        for answer in answers:
            if resource := self._notes.unplaced(answer.uid):
                answer.told, answer.changes = explain(self._survey, resource), self._changes()
            if time.monotonic() - began > _BATCH_SECONDS:
                break
        return time.monotonic() - began
