"""What one check of an install found."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpushare.model.installation import Installation


@dataclass(frozen=True, slots=True)
class Finding:
    result: Literal["ok", "warning", "fault"]
    message: str
    fix: str | None = None
    check: str = ""


Findings = Iterator[Finding]


def fault(message: str, fix: str) -> Finding:
    return Finding("fault", message, fix)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)


def reinstall(installation: Installation) -> str:
    return (
        f"restore it: helm upgrade {installation.release} CHART "
        f"-n {installation.namespace} --reuse-values"
    )
