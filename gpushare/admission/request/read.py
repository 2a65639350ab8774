"""What a pod or a template asks for: its annotations and limits, made into one request."""

from gpushare.admission.findings import Findings
from gpushare.admission.pods import (
    DEFAULT_CONTAINER,
    Container,
    annotation_path,
    annotations_of,
    own_containers,
    user_containers,
)
from gpushare.admission.request.annotations import (
    BANDWIDTH,
    BORROW,
    COUNT,
    GANG,
    GANG_SIZE,
    MEMORY,
    MODEL,
    PLACEMENT,
    UUID,
    Typed,
    read_annotations,
)
from gpushare.admission.request.compute import COMPUTE_WORDS, with_compute
from gpushare.admission.request.limits import read_limits
from gpushare.admission.request.link_layer import with_link_layer
from gpushare.admission.request.other_tools import DECISIVE_COUNTS
from gpushare.admission.visible_devices import FOREIGN_GPU
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest, GangRequest, Placement, Request
from gpushare.model.sizes import Share, format_bandwidth, format_sizes


def read_request(
    pod: Pod, overhead_mib: int, findings: Findings, *, volcano_gang: bool = False
) -> Request | None:
    """None when it asks for nothing. With faults, the result is of no use."""
    annotations = read_annotations(pod, findings)
    asking = []
    for container in user_containers(pod):
        annotated = annotations.get(container.name, {})
        limits = read_limits(pod, container, annotated, findings)
        count, size = _gpus(annotated, limits.get(names.GPU_MEMORY), overhead_mib, findings)
        gbps = _bandwidth(container, annotated, limits.get(names.RDMA_GBPS), findings)
        chosen = {
            word: annotated[word] for word in (MODEL, UUID, *COMPUTE_WORDS) if word in annotated
        }
        # A fault may be the reason that no size was read.
        if not (count or {MEMORY, COUNT} & set(annotated) or findings.faults):
            for word, typed in chosen.items():
                findings.refuse(
                    typed.path,
                    f'container "{container.name}" asks for no GPU: add {MEMORY} or {COUNT}, or '
                    f"name the container that does, as in NAME.{names.DOMAIN}/{word}",
                )
        if count or gbps:
            asking.append(
                ContainerRequest(
                    name=container.name,
                    kind=container.kind,
                    gpu_count=count,
                    gpu_memory_mib=size if isinstance(size, int) else None,
                    gpu_percent=size.percent if isinstance(size, Share) else None,
                    gpu_models=chosen[MODEL].value if MODEL in chosen and count else (),
                    gpu_uuids=chosen[UUID].value if UUID in chosen and count else (),
                    rdma_gbps=gbps,
                )
            )
    of_pod = annotations.get("", {})
    gang = _gang(of_pod, findings)
    asking = with_link_layer(asking, annotations, findings)
    asking = with_compute(asking, annotations, volcano_gang or gang is not None, findings)
    if asking:
        placement: Placement = of_pod[PLACEMENT].value if PLACEMENT in of_pod else "pack"
        borrow = BORROW not in of_pod or of_pod[BORROW].value
        return Request(tuple(asking), placement, gang, borrow)
    if len(annotations) == 1 and not findings.faults + findings.unknown_containers:
        for typed in of_pod.values():
            findings.warn(typed.path, "this has no effect, as the pod asks for no GPU or RDMA")
    return None


def _gang(of_pod: dict[str, Typed], findings: Findings) -> GangRequest | None:
    name, size = of_pod.get(GANG), of_pod.get(GANG_SIZE)
    if name and size:
        return GangRequest(name.value, size.value)
    # A fault may be the reason that the other was not read.
    if (given := name or size) and not findings.faults:
        findings.refuse(given.path, f"add {names.DOMAIN}/{GANG_SIZE if name else GANG} as well")
    return None


def asks_for_zero(pod: Pod) -> bool:
    """Whether it says in so many words that it wants no GPU."""
    typed = read_annotations(pod, Findings()).values()
    return any(not of[word].value for of in typed for word in (MEMORY, COUNT) if word in of) or any(
        str(container.resources("limits").get(name)) == "0"
        for container in user_containers(pod)
        for name in (names.GPU_MEMORY, *DECISIVE_COUNTS)
    )


def refuse_misdirected_keys(pod: Pod, findings: Findings) -> None:
    """A plain key goes to the first container, which is not meant if only another has GPUs.

    Call before translation removes limits. An admitted pod names its default, so passes again.
    """
    first, *others = own_containers(pod)
    holders = [container.name for container in others if _has_gpu_limit(container)]
    if not holders or _has_gpu_limit(first) or annotations_of(pod).get(DEFAULT_CONTAINER):
        return
    # Faults in the annotations are reported when the request is read.
    typed = read_annotations(pod, Findings())
    for word, given in typed.get(first.name, {}).items():
        key = f"{names.DOMAIN}/{word}"
        meant = next((name for name in holders if word not in typed.get(name, {})), None)
        if meant and given.value and given.path == annotation_path(key):
            findings.refuse(
                given.path,
                f'this would apply to the first container, "{first.name}", but "{meant}" has the '
                f"GPU limits: write {meant}.{key}, or name the container that it is for in the "
                f"annotation {DEFAULT_CONTAINER}",
            )


def _has_gpu_limit(container: Container) -> bool:
    amounts = container.resources("requests") | container.resources("limits")
    return any(
        (name == names.GPU_MEMORY or FOREIGN_GPU.fullmatch(name)) and str(amount) != "0"
        for name, amount in amounts.items()
    )


def _gpus(
    annotated: dict[str, Typed], limit: Typed | None, overhead_mib: int, findings: Findings
) -> tuple[int, int | Share | None]:
    """How many GPUs, and how much of each."""
    memory, counted = annotated.get(MEMORY), annotated.get(COUNT)
    count = counted.value if counted else 1
    source = memory or limit
    if source is None:
        return (count, Share(100.0)) if counted and count else (0, None)
    if counted and bool(count) != bool(source.value):
        findings.refuse(
            source.path,
            f'"{source.text}" contradicts {COUNT} "{counted.text}": for no GPU make both 0, '
            f"and for whole GPUs give only {COUNT}",
        )
        return 0, None
    count = count or 1
    size = memory.value if memory else -(-source.value // count)
    if memory and limit and size != -(-limit.value // count):
        findings.refuse(limit.path, _disagreement(memory, count, limit))
    elif isinstance(size, int) and 0 < size <= overhead_mib:
        each = "" if memory or count == 1 else f" on each of {count} GPUs"
        asked, overhead = format_sizes(size, overhead_mib)
        findings.refuse(
            source.path,
            f'"{source.text}" is {asked}{each}, which leaves nothing once the CUDA '
            f"context has taken its {overhead}: ask for more than that",
        )
    return (count, size) if size else (0, None)


def _disagreement(memory: Typed, count: int, limit: Typed) -> str:
    start = f'"{limit.text}" disagrees with "{memory.text}" in {memory.path}'
    if isinstance(memory.value, Share):
        return f"{start}: a share has no size until the pod is placed, so remove one of them"
    each, total, given = format_sizes(memory.value, count * memory.value, limit.value)
    return (
        f"{start}: the limit is the total over all GPUs, and {count} x {each} = {total}, "
        f"not {given}. Correct the limit or remove it"
    )


def _bandwidth(
    container: Container, annotated: dict[str, Typed], limit: Typed | None, findings: Findings
) -> int:
    source = annotated.get(BANDWIDTH) or limit
    if source is None:
        return 0
    if limit and limit.value != source.value:
        findings.refuse(
            limit.path,
            f'"{limit.text}" disagrees with "{source.text}" in {source.path}: '
            f"{format_bandwidth(limit.value)} is not {format_bandwidth(source.value)}. "
            "Correct the limit or remove it",
        )
    if source.value and container.kind == "init":
        findings.refuse(
            source.path,
            "a plain init container cannot have RDMA: use a container or a sidecar "
            "(restartPolicy: Always)",
        )
    return int(source.value)
