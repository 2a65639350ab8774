"""Checks a ``GPUQuota`` or a ``GPUPool`` with the very models that the scheduler reads them by."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpushare.admission.findings import Findings, Json, nearest
from gpushare.admission.request.card_lists import LONGEST_MODEL, MOST_MODELS
from gpushare.model.pool import PoolSpec
from gpushare.model.quota import IdleRule, QuotaSpec, quota_spec
from gpushare.model.resources import GPU_MEMORY, RESOURCES
from gpushare.model.selector import Requirement, Selector, Spec
from gpushare.model.sizes import format_duration, format_size, format_sizes

POLICY_SPECS: dict[str, type[QuotaSpec | PoolSpec]] = {
    "GPUQuota": quota_spec(),
    "GPUPool": PoolSpec,
}

_SHORT_IDLE_SECONDS = 600
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_VALUE}"


def check_policy(resource: Json, overhead_mib: int) -> Findings:
    findings = Findings()
    shape = POLICY_SPECS[resource["kind"]]
    fields = resource.get("spec") or {}
    try:
        spec = shape.model_validate(fields)
    except ValidationError as error:
        for fault in error.errors():
            steps = (str(step) for step in fault["loc"] if step != "[key]")
            findings.refuse(".".join(("spec", *steps)), _explain(fault, shape))
        return findings
    _check_labels("spec.namespaceSelector", spec.namespace_selector, findings)
    if isinstance(spec, PoolSpec):
        _check_labels("spec.nodeSelector", spec.node_selector, findings)
        if spec.node_selector == Selector():
            findings.warn("spec.nodeSelector", "it is empty, so the pool takes every node")
    else:
        _check_caps(spec, overhead_mib, findings)
        if spec.idle and spec.idle.action == "evict" and spec.idle.after < _SHORT_IDLE_SECONDS:
            findings.warn(
                "spec.idle.after",
                f"a working pod may leave its GPUs alone for {format_duration(spec.idle.after)}, "
                "as while it loads data, and could then be evicted",
            )
    return findings


def _explain(fault: ErrorDetails, shape: type[Spec]) -> str:
    path = fault["loc"]
    if fault["type"] == "extra_forbidden":
        owner = shape if len(path) == 1 else Selector if len(path) == 2 else Requirement
        fields = [str(field.alias) for field in owner.model_fields.values()]
        if len(path) == 2 and path[0] == "guaranteed":
            fields = list(RESOURCES)
        elif path[0] == "idle" and len(path) == 2:
            fields = list(IdleRule.model_fields)
        known = {field.lower(): field for field in fields}
        guess = nearest(str(path[-1]), known)
        if guess:
            return f"unknown field: did you mean {known[guess]}?"
        return f"unknown field: the fields are {', '.join(known.values())}"
    if fault["type"] == "string_pattern_mismatch":
        return f'"{fault["input"]}" is not the name of a namespace: list each one by itself'
    if fault["type"] == "tuple_type":
        return "this must be a list"
    if fault["type"] == "model_type":
        return "this must be a mapping"
    return fault["msg"].removeprefix("Value error, ")


def _check_labels(path: str, selector: Selector | None, findings: Findings) -> None:
    """A selector with an impossible label would match nothing, and say nothing."""
    if selector is None:
        return
    pairs = [(key, (value,)) for key, value in selector.match_labels.items()]
    for key, values in pairs + [(r.key, r.values) for r in selector.match_expressions]:
        if not re.fullmatch(_LABEL_KEY, key, re.ASCII):
            findings.refuse(path, f'"{key}" cannot be the key of a label')
        for value in values:
            if value and not re.fullmatch(_LABEL_VALUE, value, re.ASCII):
                findings.refuse(path, f'"{value}" cannot be the value of a label')


def _check_caps(spec: QuotaSpec, overhead_mib: int, findings: Findings) -> None:
    if len(spec.models) > MOST_MODELS or any(len(m) > LONGEST_MODEL for m in spec.models):
        limit = f"{MOST_MODELS} models of {LONGEST_MODEL} characters"
        findings.refuse("spec.models", f"this is over the limit of {limit}")
    total_mib = spec.limits.get(GPU_MEMORY)
    caps = {f"spec.models.{model}": mib for model, mib in spec.models.items()}
    caps["spec.guaranteed.gpuMemory"] = spec.guarantees.get(GPU_MEMORY, 0)
    for path, mib in {"spec.gpuMemory": total_mib or 0, **caps}.items():
        if 0 < mib <= overhead_mib:
            size, overhead = format_sizes(mib, overhead_mib)
            findings.refuse(
                path,
                f"no pod fits in {size}, as a CUDA context takes {overhead}: "
                "check the unit, or write 0 to allow none",
            )
        elif total_mib is not None and mib > total_mib:
            total = format_size(total_mib)
            findings.warn(path, f"this has no effect, as gpuMemory allows only {total} in all")
