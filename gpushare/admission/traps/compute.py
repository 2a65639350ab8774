"""Warns of a pod that names compute where no node divides it."""

from gpushare.admission.capacity import Capacity
from gpushare.admission.findings import Findings
from gpushare.model import names


def warn_if_undivided(path: str, capacity: Capacity, enabled: bool, findings: Findings) -> None:
    if not enabled:
        why = "the chart's compute.enabled is off"
    elif not any(state.controls_compute for state in capacity.ledger.nodes.values()):
        why = f"none with the label {names.NODE_COMPUTE}=true is ready"
    else:
        return
    findings.warn(path, f"no node divides compute, as {why}. The pod will wait until one does")
