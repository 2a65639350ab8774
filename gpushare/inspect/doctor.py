"""Checks an install, from the webhook to the devices, and names the fix for each fault."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpushare.inspect import control_checks as control
from gpushare.inspect import handover_checks as handovers
from gpushare.inspect import node_checks as nodes
from gpushare.inspect import trap_checks as traps
from gpushare.inspect.diagnosis import Diagnoses, Diagnosis, warning
from gpushare.inspect.evidence import Evidence
from gpushare.inspect.volcano_checks import volcano


class _Check(NamedTuple):
    name: str
    run: Callable[[Evidence], Diagnoses]
    # The fields of the evidence that it relies on.
    needs: str
    # What to say when it finds nothing.
    passed: str = ""


_CHECKS = (
    _Check("crds", control.crds, "missing_crds", "GPUQuota and GPUPool are served"),
    _Check("webhooks", control.webhooks, "mutating validating", "registered, with certificates"),
    _Check("admission", control.admission, "trial", "a dry run of a pod that asks is admitted"),
    _Check("policies", control.policies, "policies policy_bindings", "all are in force"),
    _Check("scheduler", control.scheduler, "schedulers lease"),
    _Check("runtime", control.runtime, "runtime_class", "the RuntimeClass exists, or none is set"),
    _Check("nodes", nodes.opt_in, "daemon_sets nodes"),
    _Check("agents", nodes.agents, "daemon_sets nodes agents"),
    _Check("devices", nodes.devices, "daemon_sets nodes"),
    _Check("driver-limits", nodes.driver_limits, "daemon_sets nodes"),
    _Check("compute", nodes.compute, "daemon_sets nodes"),
    _Check("handover", handovers.handover, "nodes dra_api"),
    _Check("tickets", handovers.tickets, "resource_slices"),
    _Check("grants", nodes.grants, "ledger", "all are readable, and no GPU is overbooked"),
    _Check("quotas", control.quotas, "ledger resource_quotas", "all quotas and pools are valid"),
    _Check("resource-quotas", traps.resource_quotas, "ledger resource_quotas"),
    _Check("limit-ranges", traps.limit_ranges, "limit_ranges"),
    _Check("namespaces", control.namespaces, "ledger"),
    _Check("catalogue", control.catalogue, ""),
    _Check(
        "volcano", volcano, "volcano_queues volcano_webhook volcano_configs", "it asks gpushare"
    ),
    _Check("volcano-queues", traps.deserved, "volcano_queues"),
)


def examine(evidence: Evidence) -> list[Diagnosis]:
    findings = []
    for check in _CHECKS:
        unread = [evidence.unread[need] for need in check.needs.split() if need in evidence.unread]
        if unread:
            fix = "mend any fault above, or run doctor with an administrator's credentials"
            found = [warning(f"not checked: {unread[0]}", fix)]
        else:
            found = list(check.run(evidence))
            if not found and check.passed:
                found = [Diagnosis("ok", check.passed)]
        findings += [replace(finding, check=check.name) for finding in found]
    return findings
