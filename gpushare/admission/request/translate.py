"""Rewrites what a pod asks of other tools as gpushare's annotations, and removes the originals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from gpushare.admission.findings import Finding, Findings
from gpushare.admission.pods import (
    Container,
    annotation_path,
    annotations_of,
    branch,
    own_containers,
    user_containers,
)
from gpushare.admission.request import other_tools
from gpushare.admission.request.annotations import (
    COMPUTE,
    COMPUTE_LIMIT,
    COUNT,
    MEMORY,
    MODEL,
    Typed,
    parse,
    read_annotations,
)
from gpushare.admission.request.compute import why_undivided
from gpushare.admission.request.other_tools import Word
from gpushare.admission.request.read import read_request
from gpushare.model import names
from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.errors import InvalidValueError
from gpushare.model.objects import Pod

_SECTIONS: Final = ("limits", "requests")
_WHOLE = "whole"


@dataclass(frozen=True, slots=True)
class Scope:
    """Which pods are taken over, beside those that ask gpushare for a GPU."""

    # Those written for another sharing tool.
    dialects: bool = False
    # The value of the namespace's label. With one, also those with a bare nvidia.com/gpu.
    bare_gpu: str | None = None
    # Whether their shares of compute are kept.
    compute: bool = False
    volcano_gang: bool = False


def translate(pod: Pod, scope: Scope, findings: Findings) -> dict[str, str]:
    """Returns the path that each new annotation came from, by its own path."""
    sources = _translate_amounts(pod, scope, findings)
    if not annotations_of(pod).keys().isdisjoint(other_tools.CARD_CHOICES):
        sources |= _translate_choices(pod, findings)
    return sources


def _translate_choices(pod: Pod, findings: Findings) -> dict[str, str]:
    """The originals stay, as they ask for nothing by themselves."""
    typed = read_annotations(pod, Findings())
    sources: dict[str, str] = {}
    asking = [c for c in user_containers(pod) if _asks_for_gpus(c, typed.get(c.name, {}))]
    said = _card_choices(pod, findings) if asking else {}
    for container in asking:
        own = typed.get(container.name, {})
        for word in sorted(said.keys() & own.keys()):
            if own[word].value != said[word].value:
                findings.warn(said[word].path, f"this is ignored, as {own[word].path} counts")
        new = {word: theirs for word, theirs in said.items() if word not in own}
        sources |= _write(pod, container.name, new, own, findings)
    return sources


def _card_choices(pod: Pod, findings: Findings) -> dict[str, Typed]:
    """A list of allowed cards and one of excluded cards become one list."""
    said: dict[str, Typed] = {}
    for key, (word, mark) in other_tools.CARD_CHOICES.items():
        path, text = annotation_path(key), annotations_of(pod).get(key, "")
        with findings.reading(path):
            entries = [mark + entry.strip() for entry in _string(text).split(",") if entry.strip()]
            if entries:
                joined = ",".join([said[word].text, *entries] if word in said else entries)
                said[word] = Typed(path, joined, parse(word, joined))
    return said


def _translate_amounts(pod: Pod, scope: Scope, findings: Findings) -> dict[str, str]:
    containers = list(user_containers(pod))
    everywhere = scope.dialects or scope.bare_gpu is not None
    kai = everywhere and not annotations_of(pod).keys().isdisjoint(other_tools.KAI_ANNOTATIONS)
    foreign = {name for c in containers for name, _, text in _foreign_resources(c) if text != "0"}
    nvidia = {
        m[0]: m[1] for m in map(other_tools.NVIDIA_MEMORY_KEY.match, annotations_of(pod)) if m
    }
    foreign |= nvidia.keys()
    if not (foreign or kai):
        return {}
    # Faults in our own annotations are reported when the request is read.
    typed = read_annotations(pod, Findings())
    in_dialect = kai or (everywhere and not foreign <= set(other_tools.NVIDIA_GPUS))
    asks_us = any(_asks_for_gpus(c, typed.get(c.name, {})) for c in containers)
    if not (asks_us or in_dialect or scope.bare_gpu is not None):
        return {}

    sources: dict[str, str] = {}
    cores: dict[str, Typed] = {}
    known = {container.name for container in containers}
    for key, name in nvidia.items():
        if name not in known:
            findings.refuse(annotation_path(key), f'the pod has no container "{name}"')
    default = next((name for name in nvidia.values() if name in known), None)
    kai_container = _kai_container(pod, containers, default, findings) if kai else None
    for container in containers:
        own = typed.get(container.name, {})
        said = _take_resources(container, scope.compute, findings)
        if COMPUTE in said:
            cores[container.name] = said.pop(COMPUTE)
        if container.name in nvidia.values():
            _take_nvidia_annotations(pod, container.name, said, findings)
        if container.name == kai_container:
            _take_annotations(pod, said, findings)
        if not said:
            continue
        if MEMORY not in said and not _has_size(container, own) and COUNT not in own:
            _add_default_size(said, scope.bare_gpu, findings)
        sources |= _write(pod, container.name, said, own, findings)
    if cores:
        sources |= _translate_cores(pod, cores, scope.volcano_gang, findings)
    for key, why in other_tools.ANNOTATIONS_WITHOUT_EQUAL.items():
        if key in annotations_of(pod):
            findings.warn(annotation_path(key), f"this is ignored: {why}")
    return sources


def _translate_cores(
    pod: Pod, cores: dict[str, Typed], volcano_gang: bool, findings: Findings
) -> dict[str, str]:
    """Those that cannot be kept are dropped, so that turning compute on refuses no manifest."""
    typed, request = read_annotations(pod, Findings()), read_request(pod, 0, Findings())
    asking = {c.name: c for c in request.containers if c.gpu_count} if request else {}
    in_gang = volcano_gang or bool(request and request.gang)
    sources: dict[str, str] = {}
    for container in user_containers(pod):
        if (share := cores.get(container.name)) is None:
            continue
        asked = asking.get(container.name)
        if why := why_undivided(asked, in_gang) if asked else "the container asks for no GPU":
            findings.warn(share.path, f"this is dropped: {why}")
            continue
        said = {COMPUTE: share}
        if share.value == WHOLE_CARD:
            findings.warn(
                share.path,
                "this does not keep other pods off the GPU: for that, ask for all of its memory",
            )
        elif _is_always_capped(container):
            said[COMPUTE_LIMIT] = share
        sources |= _write(pod, container.name, said, typed.get(container.name, {}), findings)
    return sources


def _is_always_capped(container: Container) -> bool:
    return any(
        entry.get("name") == other_tools.CORE_POLICY
        and entry.get("value") in other_tools.ALWAYS_CAPPED
        for entry in container.json.get("env") or ()
    )


def blame_sources(findings: Findings, sources: dict[str, str]) -> None:
    """A fault must name the field that somebody wrote."""
    findings.faults[:] = [replace(f, field=sources.get(f.field, f.field)) for f in findings.faults]


def _foreign_resources(container: Container) -> Iterator[tuple[str, str, str]]:
    """Name, path and value, in the order of the tables."""
    for name in (*other_tools.RESOURCES, *other_tools.RESOURCES_WITHOUT_EQUAL):
        for section in _SECTIONS:
            if name in container.resources(section):
                path = f"{container.path}.resources.{section}[{name}]"
                yield name, path, str(container.resources(section)[name])
                break


def _has_size(container: Container, own: dict[str, Typed]) -> bool:
    return MEMORY in own or any(
        str(container.resources(section).get(names.GPU_MEMORY, 0)) != "0" for section in _SECTIONS
    )


def _asks_for_gpus(container: Container, own: dict[str, Typed]) -> bool:
    """RDMA alone goes well with GPUs from NVIDIA's plugin."""
    words = (own[word].value for word in (MEMORY, COUNT, MODEL) if word in own)
    return any(words) or _has_size(container, {})


def _take_resources(container: Container, compute: bool, findings: Findings) -> dict[str, Typed]:
    said: dict[str, Typed] = {}
    wants_none = False
    for name, path, text in list(_foreign_resources(container)):
        for section in _SECTIONS:
            container.resources(section).pop(name, None)
        if text == "0":
            wants_none |= name in other_tools.DECISIVE_COUNTS
        elif name in other_tools.RESOURCES:
            _read(said, other_tools.RESOURCES[name], path, text, findings)
        else:
            if name == other_tools.IMPLIES_A_GPU and not said:
                said[COUNT] = Typed(path, "1", 1)
            if compute and name in other_tools.COMPUTE_SHARES:
                _read(said, other_tools.CORES, path, text, findings)
            else:
                findings.warn(path, f"this is dropped: {other_tools.RESOURCES_WITHOUT_EQUAL[name]}")
    return {} if wants_none else said


def _take_nvidia_annotations(
    pod: Pod, container: str, said: dict[str, Typed], findings: Findings
) -> None:
    """The limit counts, as the program may use that much, and a grant is all that it gets."""
    annotations, prefix = annotations_of(pod), f"nvidia.com/container.{container}."
    for key in (f"{prefix}gpu-memory.limit", f"{prefix}gpu-memory.request"):
        if key in annotations:
            _read(
                said,
                other_tools.NVIDIA_MEMORY,
                annotation_path(key),
                annotations.pop(key),
                findings,
            )
    for rest, why in other_tools.NVIDIA_KEYS_WITHOUT_EQUAL.items():
        if annotations.pop(prefix + rest, None) is not None:
            findings.warn(annotation_path(prefix + rest), f"this is dropped: {why}")


def _kai_container(
    pod: Pod, containers: list[Container], default: str | None, findings: Findings
) -> str:
    first = own_containers(pod)[0].name
    name = annotations_of(pod).pop(other_tools.KAI_CONTAINER, default or first)
    if all(container.name != name for container in containers):
        findings.refuse(
            annotation_path(other_tools.KAI_CONTAINER), f'the pod has no container "{name}"'
        )
    return str(name)


def _take_annotations(pod: Pod, said: dict[str, Typed], findings: Findings) -> None:
    annotations = annotations_of(pod)
    if {"gpu-fraction", "gpu-memory"} <= annotations.keys():
        findings.refuse(annotation_path("gpu-memory"), "gpu-fraction is given too: remove one")
    for key, word in other_tools.KAI_ANNOTATIONS.items():
        if key in annotations:
            _read(said, word, annotation_path(key), annotations.pop(key), findings)


def _read(said: dict[str, Typed], word: Word, path: str, text: object, findings: Findings) -> None:
    with findings.reading(path):
        if ours := word.convert(_string(text)):
            first = said.setdefault(word.ours, Typed(path, ours, parse(word.ours, ours)))
            if first.path != path and first.text != ours:
                findings.warn(path, f"this is dropped, as {first.path} counts instead")


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidValueError("Kubernetes takes only strings as annotations: use quotes")
    return value


def _add_default_size(said: dict[str, Typed], size: str | None, findings: Findings) -> None:
    from_nvidia = COUNT in said and "[nvidia.com/" in said[COUNT].path
    if size not in (None, _WHOLE) and from_nvidia:
        source = f"the namespace's label {names.NVIDIA_GPU_MEANS}"
        try:
            said[MEMORY] = Typed(source, str(size), parse(MEMORY, str(size)))
        except InvalidValueError:
            findings.refuse(source, f'"{size}" is not {_WHOLE}, a size such as 4Gi, or 0.5')


def _write(
    pod: Pod, container: str, said: dict[str, Typed], own: dict[str, Typed], findings: Findings
) -> dict[str, str]:
    sources = {}
    for word, theirs in said.items():
        key = f"{container}.{names.DOMAIN}/{word}"
        if word not in own:
            branch(pod, "metadata", "annotations")[key] = theirs.text
            sources[annotation_path(key)] = theirs.path
            findings.notes.append(Finding(theirs.path, f'becomes {key}: "{theirs.text}"'))
        elif own[word].value != theirs.value:
            findings.refuse(
                theirs.path,
                f'this means {word} "{theirs.text}", which disagrees with "{own[word].text}" '
                f"in {own[word].path}: remove one",
            )
    return sources
