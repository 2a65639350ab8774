"""The PromQL behind `usage`. It reads what the roles export, so it needs no recording rule."""

from dataclasses import dataclass
from typing import Literal

Grouping = Literal["quota", "namespace", "pod"]
LABELS: dict[Grouping, tuple[str, ...]] = {
    "quota": ("quota",),
    "namespace": ("namespace",),
    "pod": ("namespace", "pod"),
}
# No quota can have this name. It stands for times at which the scheduler was not scraped.
UNKNOWN_QUOTA = "?"
# The longest silence of an agent or the scheduler that is filled in.
_BRIDGE = "5m"

# An agent exports this once it knows its pods.
REPORTING = "gpushare_agent_gpu_pods"
# Without `honor_labels`, Prometheus puts the agent's own namespace and pod in the workload's place.
RELABELLED = 'count(gpushare_pod_gpus_granted{exported_pod!=""})'
_PEAK = "gpushare_container_gpu_memory_peak_bytes"
_CONTAINER_GRANT = "gpushare_container_gpu_memory_granted_bytes"
_REFUSALS = "gpushare_container_refused_allocations_total"
_ONE_USE = "node, namespace, pod, container, gpu"


def _bridged(metric: str, labels: str, reporter: str = REPORTING, on: str = "node") -> str:
    """Once, though two agents report it, and also while none does if it is there on both sides."""
    now = f"max by ({labels}) ({metric})"
    before = f"max by ({labels}) (last_over_time({metric}[{_BRIDGE}]))"
    after = f"max by ({labels}) (last_over_time({metric}[{_BRIDGE}] offset -{_BRIDGE}))"
    return f"({now} or (({before} unless on ({on}) {reporter}) and {after}))"


_GRANTED = _bridged("gpushare_pod_gpus_granted", "node, namespace, pod")
_USED = _bridged("gpushare_pod_gpus_used", "node, namespace, pod")
# Each in GPUs, at one moment.
FIGURES = {
    "granted": _GRANTED,
    "used": _USED,
    "unmeasured": f"({_GRANTED} unless {_USED})",
    "busy": _bridged("gpushare_container_gpu_time_ratio", _ONE_USE),
}
_MEMBERS = _bridged("gpushare_namespace_quota", "namespace, quota", "gpushare_namespace_quota", "")
_AGENTS = _bridged(REPORTING, "node")
# How many nodes have pods and no agent that reports them. Less than 0 while no agent reports.
SILENT_NODES = (
    f"-absent({_AGENTS}) or count(max by (node) (gpushare_node_gpu_pods) unless {_AGENTS})"
)


@dataclass(frozen=True)
class Stretch:
    """As much of a period as one query may cover. `end` is a multiple of `step`, in seconds."""

    end: int
    steps: int
    step: int

    @property
    def seconds(self) -> int:
        return self.steps * self.step

    @property
    def moment(self) -> float:
        """Between two steps, since Prometheus 2 and 3 differ on one that lies on a range's edge."""
        return self.end + self.step / 2

    def over(self, function: str, expression: str) -> str:
        return f"{function}(({expression})[{self.seconds}s:{self.step}s])"


def gpu_hours(figure: str, by: Grouping, stretch: Stretch) -> str:
    if by == "quota":
        namespaces = f"sum by (namespace) ({FIGURES[figure]})"
        known = f"sum by (quota) ({namespaces} * on (namespace) group_right () {_MEMBERS})"
        rest = f"sum({namespaces} unless on (namespace) {_MEMBERS})"
        gpus = f'{known} or label_replace({rest}, "quota", "{UNKNOWN_QUOTA}", "", "")'
    else:
        gpus = f"sum by ({', '.join(LABELS[by])}) ({FIGURES[figure]})"
    return f"{stretch.over('sum_over_time', gpus)} * {stretch.step} / 3600"


WORKLOAD_LABELS = ("namespace", "workload", "container")
_BY_WORKLOAD = f"by ({', '.join(WORKLOAD_LABELS)})"


def peak_bytes(stretch: Stretch) -> str:
    """Infinite for a container that was refused memory, as it wanted more than it was granted."""
    peaks, refusals = (f"max_over_time({name}[{stretch.seconds}s])" for name in (_PEAK, _REFUSALS))
    refused = f"({peaks} + Inf) and on ({_ONE_USE}) ({refusals} > 0)"
    return f"max {_BY_WORKLOAD} (({refused}) or {peaks})"


def watched_seconds(stretch: Stretch) -> str:
    return f"{stretch.over('count_over_time', f'max {_BY_WORKLOAD} ({_PEAK})')} * {stretch.step}"


def last_grant_bytes(stretch: Stretch) -> str:
    """The least, so that a workload which is being made smaller gets no second suggestion."""
    grants = f"max by ({_ONE_USE}) ({_CONTAINER_GRANT})"
    named = f"{grants} * on ({_ONE_USE}) group_right () group by ({_ONE_USE}, workload) ({_PEAK})"
    return stretch.over("last_over_time", f"min {_BY_WORKLOAD} ({named})")
