"""What the chart tells the agent."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from gpushare.hook.arbiter import DEFAULT_QUEUE_TARGET_MS
from gpushare.model.errors import InvalidValueError
from gpushare.model.installation import Handover
from gpushare.model.selector import Spec
from gpushare.model.sizes import parse_bandwidth, parse_overhead
from gpushare.model.stored import describe_faults

_Rate = Annotated[int, BeforeValidator(lambda value: parse_bandwidth(str(value))), Field(gt=0)]


class OveruseSettings(Spec):
    action: Literal["warn", "evict"] = "warn"
    grace_seconds: float = Field(60, ge=0)


class RdmaSettings(Spec):
    enabled: bool = True
    nics: tuple[str, ...] = ()
    rates: dict[str, _Rate] = Field(default_factory=dict)


class DraSettings(Spec):
    # The one that this agent belongs to.
    daemon_set: str
    # For the hook's limits, in MiB. None stands for `auto`.
    context_overhead: Annotated[int | None, BeforeValidator(lambda v: parse_overhead(str(v)))]


class ComputeSettings(Spec):
    enabled: bool = False
    queue_target_milliseconds: float = Field(DEFAULT_QUEUE_TARGET_MS, gt=0)


class Mounts(Spec):
    """Where the agent finds the node's folders."""

    # Holds device-plugins, plugins_registry, pod-resources and pods.
    kubelet: Path = Path("/host/kubelet")
    sysfs: Path = Path("/host/sys")
    dev: Path = Path("/host/dev")
    driver: Path = Path("/host/driver")
    cdi: Path = Path("/host/cdi")
    proc: Path = Path("/proc")
    # For what one agent leaves to the next.
    run: Path = Path("/host/run")


class AgentSettings(Spec):
    device_handover: Handover = "envvar"
    toolkit_mode: Literal["auto", "cdi", "legacy"] = "auto"
    cdi_kind: str = ""
    # As the node knows it.
    driver_root: Path = Path("/")
    exclude_gpus: tuple[Annotated[str, BeforeValidator(str)], ...] = ()
    # The DaemonSet's.
    node_selector: dict[str, str] = Field(default_factory=dict)
    overuse: OveruseSettings = OveruseSettings()
    rdma: RdmaSettings = RdmaSettings()
    # None where the cluster has no DRA.
    dra: DraSettings | None = None
    compute: ComputeSettings = ComputeSettings()
    mounts: Mounts = Mounts()
    port: int = Field(9400, ge=1, le=65535)

    @staticmethod
    def from_json(text: str) -> "AgentSettings":
        try:
            return AgentSettings.model_validate_json(text)
        except ValidationError as error:
            raise InvalidValueError(f"the agent's settings: {describe_faults(error)}") from None
