"""Reads the resource limits by which a container asks, and tells typed ones from our own."""

import re
from contextlib import suppress

from gpushare.admission.findings import Findings, nearest
from gpushare.admission.pods import Container, annotations_of, injector_of
from gpushare.admission.request.annotations import (
    BANDWIDTH,
    COUNT,
    MEMORY,
    MODEL,
    OUR_KEY,
    UUID,
    Typed,
)
from gpushare.admission.resources import resources_for
from gpushare.model import names
from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.objects import Pod
from gpushare.model.quantity import parse_quantity
from gpushare.model.request import ContainerRequest, Request
from gpushare.model.sizes import MIB, parse_bandwidth, parse_size

_SET_BY_LIMIT_RANGE = "kubernetes.io/limit-ranger"
ANNOTATIONS_FOR = {names.GPU_MEMORY: (MEMORY, COUNT), names.RDMA_GBPS: (BANDWIDTH,)}


def read_limits(
    pod: Pod, container: Container, annotated: dict[str, Typed], findings: Findings
) -> dict[str, Typed]:
    """Its MiB over all GPUs and its Gb/s, by resource name.

    A limit that nobody typed is left out when an annotation says the same thing, so that the
    annotation of an exported pod can be edited, and beats a LimitRange's default.
    """
    found: dict[str, Typed] = {}
    for section in ("limits", "requests"):
        for name, quantity in container.resources(section).items():
            if findings.plenty:
                break
            path = f"{container.path}.resources.{section}[{name}]"
            if not OUR_KEY.search(name) or _gives_way(pod, container, name, annotated):
                continue
            with findings.reading(path):
                typed = Typed(path, str(quantity), _parse(name, str(quantity)))
                limit = found.setdefault(name, typed)
                if limit.value != typed.value:
                    raise InvalidValueError(
                        f'"{typed.text}" differs from the limit "{limit.text}": '
                        "write only the limit"
                    )
    return found


def _parse(name: str, text: str) -> int:
    word = name.rpartition("/")[2]
    if name == names.GPU_MEMORY:
        return _parse_memory(text)
    if name == names.RDMA_GBPS:
        if _quantity(text, "100", BANDWIDTH) != int(parse_quantity(text)):
            raise InvalidValueError(f'"{text}" is not a whole number of Gb/s')
        return parse_bandwidth(text)
    if name == names.GPU_MEMORY_BLOCKS:
        raise InvalidValueError(f"gpushare sets this itself: ask for {names.GPU_MEMORY} instead")
    if word in (COUNT, MODEL, UUID):
        raise InvalidValueError("this is an annotation, not a resource: move it to annotations")
    guess = nearest(word, ("gpu-memory", "rdma-gbps")) or "gpu-memory"
    raise InvalidValueError(f"unknown resource: did you mean {names.DOMAIN}/{guess}?")


def _quantity(text: str, example: str, annotation: str) -> float:
    try:
        return float(parse_quantity(text))
    except InvalidValueError as error:
        raise InvalidValueError(
            f"{error}: write one such as {example}, "
            f"or use the annotation {names.DOMAIN}/{annotation}"
        ) from None


def _parse_memory(text: str) -> int:
    """Reads a file's spelling and the API server's alike: it turns 0.5 into 500m, 5000 into 5k."""
    amount = _quantity(text, "4Gi", MEMORY)
    if 0 < amount < 1:
        raise InvalidValueError(
            f'"{text}" is less than a byte: write a size such as 4Gi, or for a share of a GPU '
            f"the annotation {names.DOMAIN}/{MEMORY}: {amount * 100:g}%"
        )
    return parse_size(f"{amount:.0f}B" if amount > 0 and amount % 1_000_000 == 0 else text)


def _gives_way(pod: Pod, container: Container, name: str, annotated: dict[str, Typed]) -> bool:
    if name == names.GPU_MEMORY_BLOCKS:
        # `kubectl debug --copy-to` drops the annotations and keeps the init container.
        return names.REQUEST in annotations_of(pod) or injector_of(pod) is not None
    if not annotated.keys() & ANNOTATIONS_FOR.get(name, ()):
        return False
    before = _earlier_request(pod, container.name)
    if name == names.GPU_MEMORY and MEMORY not in annotated and before and before.gpu_memory_mib:
        # Beside a count alone, the limit is the only record of the size.
        return False
    return _we_wrote(container, name, before) or is_default(pod, container, name)


def _earlier_request(pod: Pod, container: str) -> ContainerRequest | None:
    """Only ever a reason to prefer an annotation to a limit, so a forged one gains nothing."""
    stored = annotations_of(pod).get(names.REQUEST)
    if isinstance(stored, str):
        with suppress(GpushareError):
            return next(
                (c for c in Request.from_json(stored).containers if c.name == container), None
            )
    return None


def _we_wrote(container: Container, name: str, before: ContainerRequest | None) -> bool:
    limits = container.resources("limits")
    if before is None or name not in limits:
        return False
    with suppress(InvalidValueError):
        size = before.gpu_memory_mib or 0
        if before.gpu_percent is not None and name == names.GPU_MEMORY:
            # A share's size is not stored. An edited limit no longer matches its blocks.
            size = int(parse_quantity(str(limits[name])) / MIB / before.gpu_count)
        written = resources_for(before, size, with_blocks=names.GPU_MEMORY_BLOCKS in limits)
        checked = (name, names.GPU_MEMORY_BLOCKS) if name == names.GPU_MEMORY else (name,)
        return all(
            parse_quantity(str(limits.get(key, 0))) == parse_quantity(written.get(key, 0))
            for key in checked
        )
    return False


def is_default(pod: Pod, container: Container, name: str, section: str = "limit") -> bool:
    """Whether a LimitRange wrote that limit, or that request."""
    note = str(annotations_of(pod).get(_SET_BY_LIMIT_RANGE, ""))
    ending = re.compile(rf" {section} for (init )?container {re.escape(container.name)}$")
    return any(name in part and ending.search(part) for part in note.split(";"))
