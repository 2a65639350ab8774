"""Checks the amounts of our resources in a Volcano Queue, where a wrong one fails in silence."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from gpushare.admission.findings import Findings, Json, nearest
from gpushare.admission.request.annotations import OUR_KEY
from gpushare.admission.responses import verdict
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.traps.deserved import deserved_traps
from gpushare.model import names
from gpushare.model.errors import InvalidValueError
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB, format_size
from gpushare.placement.ledger import Ledger

# A larger bare number is more likely meant as MiB than as Gi.
_MOST_BARE_GI = 4095
# "400G" is 400 thousand million Gb/s.
_MOST_GBPS = 100_000_000


def validate_queue(request: Json, settings: AdmissionSettings, ledger: Ledger) -> Json:
    findings = Findings()
    # A Queue that is already wrong must still be able to change in other ways.
    unchanged = list(_our_amounts(request.get("oldObject") or {}))
    for path, name, typed in _our_amounts(request["object"]):
        if (path, name, typed) not in unchanged:
            with findings.reading(f"spec.{path}[{name}]"):
                _check(name, str(typed), settings.context_overhead_mib)
    findings.warnings += deserved_traps(request["object"], settings.device_handover)
    return verdict(findings)


def _our_amounts(queue: Json) -> Iterator[tuple[str, str, Any]]:
    spec = queue.get("spec") or {}
    lists = {
        "capability": spec.get("capability"),
        "deserved": spec.get("deserved"),
        "guarantee.resource": (spec.get("guarantee") or {}).get("resource"),
    }
    for path, amounts in lists.items():
        yield from ((path, k, v) for k, v in (amounts or {}).items() if OUR_KEY.search(k))


def _check(name: str, text: str, overhead_mib: int) -> None:
    if name not in (names.GPU_MEMORY, names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS):
        guess = nearest(name.rpartition("/")[2], ("gpu-memory", "rdma-gbps"))
        guess = "rdma-gbps" if "rdma" in name.lower() else guess or "gpu-memory"
        raise InvalidValueError(f"unknown resource: did you mean {names.DOMAIN}/{guess}?")
    example = "200Gi" if name == names.GPU_MEMORY else "800"
    try:
        amount = parse_quantity(text)
    except InvalidValueError as error:
        raise InvalidValueError(f"{error}: write one such as {example}") from None
    if amount < 0:
        raise InvalidValueError(f'"{text}" is negative: write 0 to allow none')
    if name == names.GPU_MEMORY:
        _check_memory(text, amount, overhead_mib)
    elif name == names.RDMA_GBPS and (amount.denominator != 1 or amount > _MOST_GBPS):
        raise InvalidValueError(f'"{text}" is not a plain number of Gb/s: write one such as 800')


def _check_memory(text: str, amount: Fraction, overhead_mib: int) -> None:
    if not 0 < amount <= max(overhead_mib, 1) * MIB:
        return
    if text.replace(".", "", 1).isdigit():
        guess = f"{text}{'Gi' if amount <= _MOST_BARE_GI else 'Mi'}"
        raise InvalidValueError(f'"{text}" means {text} bytes: did you mean {guess}?')
    raise InvalidValueError(
        f'no pod fits in "{text}", as a CUDA context takes {format_size(overhead_mib)}: '
        "write a size such as 200Gi, or 0 to allow none"
    )
