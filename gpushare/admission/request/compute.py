"""Which containers may name compute, and whether their keys agree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpushare.admission.findings import Findings
from gpushare.admission.request.annotations import COMPUTE, COMPUTE_CLASS, COMPUTE_LIMIT, Typed
from gpushare.model.cards.compute import ComputeRequest
from gpushare.model.request import ContainerRequest

COMPUTE_WORDS = (COMPUTE, COMPUTE_LIMIT, COMPUTE_CLASS)


def why_undivided(container: ContainerRequest, in_gang: bool) -> str | None:
    """Why its time is never controlled."""
    if not container.hooked:
        return f'container "{container.name}" has whole GPUs, and so all of their time'
    if container.runs_alone and not in_gang:
        return None
    has = "has several GPUs" if container.gpu_count > 1 else "has RDMA"
    return (
        f'container "{container.name}" {"is in a gang" if in_gang else has}, and holding back one '
        "rank of a collective would stall them all"
    )


def with_compute(
    asking: Sequence[ContainerRequest],
    annotations: Mapping[str, Mapping[str, Typed]],
    in_gang: bool,
    findings: Findings,
) -> list[ContainerRequest]:
    return [_with_own(c, annotations.get(c.name, {}), in_gang, findings) for c in asking]


def _with_own(
    container: ContainerRequest, annotated: Mapping[str, Typed], in_gang: bool, findings: Findings
) -> ContainerRequest:
    named = {word: annotated[word] for word in COMPUTE_WORDS if word in annotated}
    if not (named and container.gpu_count):
        return container
    if why := why_undivided(container, in_gang):
        for word, typed in named.items():
            if container.hooked:
                findings.refuse(typed.path, f"{why}: remove this key")
            elif word == COMPUTE_LIMIT:
                findings.refuse(typed.path, f"{why}: remove this key, or ask for part of a GPU")
            else:
                findings.warn(typed.path, f"this has no effect: {why}")
        return container
    share, limit, kind = map(named.get, COMPUTE_WORDS)
    if share and limit and share.value > limit.value:
        findings.refuse(
            share.path,
            f'"{share.text}" is more than the cap of "{limit.text}" in {limit.path}: '
            "lower it, or raise the cap",
        )
    if share and kind and kind.value == "best-effort":
        findings.refuse(
            share.path, f"best-effort is guaranteed nothing: remove this key, or {kind.path}"
        )
    values = (typed.value if typed else None for typed in (share, limit, kind))
    return replace(container, compute=ComputeRequest(*values))
