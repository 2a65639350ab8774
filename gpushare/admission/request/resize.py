"""Turns a raised annotation into an ask for the scheduler, or refuses it with the reason."""

from collections.abc import Callable

from gpushare.admission.findings import Findings, Json
from gpushare.admission.mutation import copy_of
from gpushare.admission.pods import annotation_path, annotations_of
from gpushare.admission.request.annotations import MEMORY, default_container, read_annotations
from gpushare.admission.responses import patched, verdict
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.pod import PodFacts, read_pod
from gpushare.model.resize.ask import SIZE_KEY, NewSize, Resize
from gpushare.placement.refusal import Refusal
from gpushare.placement.resize.plan import ANEW


def review_resize(request: Json, judge: Callable[[PodFacts, Resize], Refusal | None]) -> Json:
    """``judge`` only brings a refusal forward to whoever asked: the leader decides afresh."""
    before, pod, findings = request["oldObject"], copy_of(request["object"]), Findings()
    old, new = annotations_of(before), annotations_of(pod)
    changed = [key for key in old | new if SIZE_KEY.fullmatch(key) and old.get(key) != new.get(key)]
    if not changed:
        return verdict(findings)
    facts = read_pod(before)
    running = facts.grant and (before.get("status") or {}).get("phase") == "Running"
    for key in changed:
        if key not in new or not running:
            why = "other than by raising it" if running else "unless the pod runs with a grant"
            findings.refuse(annotation_path(key), f"this cannot be changed {why}: {ANEW}")
    sizes = () if findings.faults else _read_sizes(pod, changed, findings)
    if findings.faults:
        return verdict(findings)
    ask = Resize(sizes, {key: old.get(key, "") for key in changed})
    if facts.resize:
        ask = Resize.from_json(facts.resize.stored).then(ask)
    if refusal := judge(facts, ask):
        findings.refuse(annotation_path(changed[0]), refusal.message)
    new[names.RESIZE] = ask.to_json()
    new.pop(names.RESIZE_REFUSAL, None)
    return patched(request["object"], pod, findings)


def _read_sizes(pod: Pod, changed: list[str], findings: Findings) -> tuple[NewSize, ...]:
    typed = read_annotations(pod, findings)
    findings.faults += findings.unknown_containers
    keys = size_keys(pod)
    return tuple(
        NewSize.of(name, words[MEMORY].value)
        for name, words in typed.items()
        if MEMORY in words and any(keys[key] == name for key in changed)
    )


def size_keys(pod: Pod) -> dict[str, str]:
    """The pod's annotations that give a size, each with the container that it is for."""
    found = filter(None, map(SIZE_KEY.fullmatch, annotations_of(pod)))
    return {key[0]: key[1][:-1] if key[1] else default_container(pod) for key in found}
