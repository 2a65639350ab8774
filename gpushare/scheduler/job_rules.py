"""Decides, from the pods of a Job that ``submit`` made, whether it goes on. No I/O."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpushare.model.job import JobRecord, JobRules
from gpushare.model.objects import Pod
from gpushare.placement.explain import endings


def first_interrupted(record: JobRecord, pods: Sequence[Pod]) -> Pod | None:
    hit = [pod for pod in pods if _is_current(record, pod) and endings.interrupted_at(pod)]
    return min(hit, key=lambda pod: endings.interrupted_at(pod) or "", default=None)


def next_record(rules: JobRules, record: JobRecord, pods: Sequence[Pod], why: str) -> JobRecord:
    """``why`` explains the first interrupted pod, if there is one."""
    if record.failure:
        return record
    hit = first_interrupted(record, pods)
    if rules.requeue and any(map(_took_eviction_for_success, pods)):
        return _not_requeued(record, why, hit)
    moment = endings.interrupted_at(hit) if hit else None
    failures: Counter[str | None] = Counter()
    for pod in sorted(pods, key=endings.ended_at):
        # Workers crash when they lose a peer, which is no fault of theirs.
        if not _failed_by_itself(record, pod) or (moment and endings.ended_at(pod) >= moment):
            continue
        worker = endings.worker_index(pod)
        failures[worker] += 1
        if failures[worker] > rules.retries or endings.timed_out(pod):
            failure = endings.of_worker(pod, endings.why_failed(pod) or "it failed")
            return replace(record, failure=failure, failed_pod=pod["metadata"]["name"])
    if not hit or not moment:
        return record
    why = endings.of_worker(hit, why)
    if not (rules.requeue and endings.disruption(hit)):
        return replace(record, failure=why)
    # The two times come from different clocks, and this pod must not count twice.
    return JobRecord(record.interruptions + 1, max(moment, _started_at(hit)), why)


def to_stop(record: JobRecord, pods: Sequence[Pod]) -> list[Pod]:
    """All once the job has failed. After an interruption, the rest start again with the one."""
    return [
        pod for pod in filter(is_active, pods) if record.failure or not _is_current(record, pod)
    ]


def is_active(pod: Pod) -> bool:
    """A kubelet has taken it, and it has neither ended nor been deleted."""
    return (
        "startTime" in (pod.get("status") or {})
        and endings.phase(pod) not in ("Succeeded", "Failed")
        and "deletionTimestamp" not in pod["metadata"]
    )


def _took_eviction_for_success(pod: Pod) -> bool:
    return endings.phase(pod) == "Succeeded" and bool(endings.interrupted_at(pod))


def _not_requeued(record: JobRecord, why: str, hit: Pod | None) -> JobRecord:
    """Kubernetes never runs such a worker again, and the others would wait for it."""
    cause = endings.of_worker(hit, why) if hit else record.interruption
    # Without a new interruption, this one was counted before its worker ended.
    count = record.interruptions if hit else max(0, record.interruptions - 1)
    failure = f"{cause}; --requeue cannot restart a program that exits with 0"
    return replace(record, interruptions=count, failure=failure)


def _failed_by_itself(record: JobRecord, pod: Pod) -> bool:
    return (
        endings.phase(pod) == "Failed"
        and _is_current(record, pod)
        and bool(pod["spec"].get("nodeName"))
        and not endings.was_refused(pod)
        and not endings.was_stranded(pod)
        and not endings.interrupted_at(pod)
    )


def _is_current(record: JobRecord, pod: Pod) -> bool:
    return _started_at(pod) > record.interrupted_at


def _started_at(pod: Pod) -> str:
    return (pod.get("status") or {}).get("startTime") or pod["metadata"]["creationTimestamp"]
