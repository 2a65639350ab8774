"""Reads the annotations that people write, and refuses those that are nearly right."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpushare.admission.findings import Finding, Findings, Json, nearest
from gpushare.admission.pods import (
    DEFAULT_CONTAINER,
    annotation_path,
    annotations_of,
    own_containers,
    user_containers,
)
from gpushare.admission.request.card_lists import parse_models, parse_uuids
from gpushare.admission.request.compute_values import parse_class, parse_percent
from gpushare.model import names
from gpushare.model.errors import InvalidValueError
from gpushare.model.inventory import LINK_LAYERS
from gpushare.model.objects import KubeObject, Pod
from gpushare.model.request import LARGEST_GANG
from gpushare.model.sizes import parse_bandwidth, parse_gpu_memory

MEMORY = "gpu-memory"
COUNT = "gpu-count"
MODEL = "gpu-model"
UUID = "gpu-uuid"
BANDWIDTH = "rdma-bandwidth"
LINK_LAYER = "rdma-link-layer"
COMPUTE = "compute"
COMPUTE_LIMIT = "compute-limit"
COMPUTE_CLASS = "compute-class"
PLACEMENT = "placement"
GANG = "gang"
GANG_SIZE = "gang-size"
BORROW = "borrow"
_OF_THE_POD = (PLACEMENT, GANG, GANG_SIZE, BORROW)

# Our domain and its likely misspellings. The chart selects pods by the same pattern.
OUR_KEY = re.compile(r"(^|[.])gpu[-_]?share([.]io)?/", re.IGNORECASE)

_MOST_GPUS = 1024
# Keys for containers that other webhooks have yet to add.
_MOST_AWAITED = 50
_OTHER_WORDS = {"gpu": COUNT, "gpus": COUNT, "vram": MEMORY, "gpu-type": MODEL, "rdma": BANDWIDTH}
_OTHER_WORDS |= dict.fromkeys(
    ("cores", "gpucores", "gpu-cores", "vgpu-cores", "gpu-compute"), COMPUTE
)


@dataclass(frozen=True, slots=True)
class Typed:
    """One value, with where and how it was written."""

    path: str
    text: str
    value: Any


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"\d{1,4}", text.strip(), re.ASCII) or int(text.strip()) > _MOST_GPUS:
        raise InvalidValueError(
            f'"{text:.64}" is not a number of GPUs: write a whole number up to {_MOST_GPUS}. '
            f"For part of a GPU, set {MEMORY} to a size or a share such as 50%"
        )
    return int(text.strip())


def _parse_link_layer(text: str) -> str:
    for link_layer in LINK_LAYERS:
        if text.strip().lower() == link_layer.lower():
            return link_layer
    raise InvalidValueError(
        f'"{text:.64}" is not a link layer: write InfiniBand, or Ethernet for RoCE'
    )


def _parse_placement(text: str) -> str:
    placement = text.strip().lower()
    if placement not in ("pack", "spread"):
        raise InvalidValueError(f'"{text:.64}" is not a placement: write pack or spread')
    return placement


def _parse_gang(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,252}", text.strip(), re.ASCII):
        raise InvalidValueError(
            f'"{text:.64}" cannot name a gang: write up to 253 letters, digits, "-", "_" and "."'
        )
    return text.strip()


def _parse_gang_size(text: str) -> int:
    if not re.fullmatch(r"\d{1,4}", text.strip(), re.ASCII) or not (
        1 <= int(text.strip()) <= LARGEST_GANG
    ):
        raise InvalidValueError(
            f'"{text:.64}" is not a number of pods: write a whole number from 1 to {LARGEST_GANG}'
        )
    return int(text.strip())


def _parse_borrow(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise InvalidValueError(f'"{text:.64}" is neither "true" nor "false"')
    return word == "true"


_PARSERS: dict[str, Callable[[str], Any]] = {
    MEMORY: parse_gpu_memory,
    COUNT: _parse_count,
    MODEL: parse_models,
    UUID: parse_uuids,
    BANDWIDTH: parse_bandwidth,
    LINK_LAYER: _parse_link_layer,
    COMPUTE: parse_percent,
    COMPUTE_LIMIT: parse_percent,
    COMPUTE_CLASS: parse_class,
    PLACEMENT: _parse_placement,
    GANG: _parse_gang,
    GANG_SIZE: _parse_gang_size,
    BORROW: _parse_borrow,
}


def parse(word: str, text: str) -> Any:
    return _PARSERS[word](text)


def is_written_by_us(key: str) -> bool:
    ours = (names.REQUEST, names.GRANT, names.RETRY, names.AFFINITY)
    resizes = (names.RESIZE, names.RESIZE_REFUSAL)
    return key in ours or key in resizes or f".{names.GRANT_DOMAIN}/" in key


def gives_amount(key: str) -> bool:
    return bool(OUR_KEY.search(key)) and key.rpartition("/")[2] in (MEMORY, COUNT, BANDWIDTH)


def typed_keys(resource: KubeObject | Json) -> list[str]:
    """The annotations by which someone asks, or meant to."""
    return [k for k in annotations_of(resource) if OUR_KEY.search(k) and not is_written_by_us(k)]


def default_container(pod: Pod) -> str:
    return str(annotations_of(pod).get(DEFAULT_CONTAINER) or own_containers(pod)[0].name)


def read_annotations(pod: Pod, findings: Findings) -> dict[str, dict[str, Typed]]:
    """By container, then by key. The whole pod's are under the container name ``""``."""
    _refuse_labels(pod, findings)
    containers = [container.name for container in user_containers(pod)]
    found: dict[str, dict[str, Typed]] = {}
    for key in typed_keys(pod):
        if findings.plenty:
            break
        path, text = annotation_path(key), annotations_of(pod)[key]
        with findings.reading(path):
            named, word = _split_key(key, list_keys=not findings.faults)
            typed = Typed(path, text, parse(word, _as_text(text)))
            name = "" if word in _OF_THE_POD else named or default_container(pod)
            if name and name not in containers:
                where = path if named else annotation_path(DEFAULT_CONTAINER)
                unknown = Finding(where, _no_such_container(name, containers))
                may_come = named and len(findings.unknown_containers) < _MOST_AWAITED
                (findings.unknown_containers if may_come else findings.faults).append(unknown)
                continue
            other = found.setdefault(name, {}).setdefault(word, typed)
            if other.value != typed.value:
                raise InvalidValueError(
                    f'"{text}" disagrees with "{other.text}" in {other.path}, '
                    f'and both apply to container "{name}": remove one'
                )
    return found


def _split_key(key: str, list_keys: bool) -> tuple[str, str]:
    """The container that it names, if any, and the word after the slash."""
    match = OUR_KEY.search(key)
    assert match
    container, typed = key[: match.start()].lower(), key[match.end() :]
    if typed in _PARSERS:
        word: str | None = typed
    else:
        word = _OTHER_WORDS.get(typed.lower()) or nearest(typed, _PARSERS)
    if word is None:
        keys = f": the keys are {', '.join(_PARSERS)}" if list_keys else ""
        raise InvalidValueError(f"unknown key{keys}")
    if word in _OF_THE_POD and container:
        raise InvalidValueError(f"{word} is for the whole pod: write {names.DOMAIN}/{word}")
    right = f"{container}.{names.DOMAIN}/{word}".removeprefix(".")
    if key != right:
        raise InvalidValueError(f"unknown key: did you mean {right}?")
    return container, word


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    example = f'"{value}"'.lower() if isinstance(value, int | float) else "its value in quotes"
    raise InvalidValueError(f"Kubernetes takes only strings as annotations: write {example}")


def _no_such_container(name: str, containers: list[str]) -> str:
    guess = nearest(name, containers[:100])
    hint = f'did you mean "{guess}"?' if guess else f"it has {', '.join(containers[:10])}"
    return f'the pod has no container "{name}": {hint}'


def _refuse_labels(pod: Pod, findings: Findings) -> None:
    for key in (pod.get("metadata") or {}).get("labels") or ():
        if gives_amount(key):
            findings.refuse(
                f"metadata.labels[{key}]", "a label asks for nothing: move it to annotations"
            )
