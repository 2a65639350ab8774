"""How a cluster's gpushare is set up, as the chart tells the command line."""

from dataclasses import dataclass
from typing import Any, Literal, cast

from pydantic import with_config

from gpushare.model.objects import PodSpec
from gpushare.model.quota import Size
from gpushare.model.sizes import DEFAULT_CONTEXT_OVERHEAD_MIB
from gpushare.model.stored import STORED, Format

# The chart's deviceHandover: the way in which a grant's devices reach its containers.
Handover = Literal["envvar", "volume-mounts", "cdi", "runtime", "dra"]


def uses_blocks(handover: str) -> bool:
    """Whether GPU pods carry device-plugin handles, so that the kubelet asks the agent for them."""
    return handover in ("envvar", "volume-mounts", "cdi")


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Installation:
    namespace: str = "gpushare"
    release: str = "gpushare"
    max_pods_per_gpu: int = 0
    context_overhead: Size = DEFAULT_CONTEXT_OVERHEAD_MIB
    runtime_class_name: str | None = None
    # What admission adds to every pod that asks.
    tolerations: tuple[dict[str, Any], ...] = ()
    volcano: bool = False
    # Whether other tools' requests are translated in every namespace.
    translates: bool = False
    # Whether its scheduler counts jobs' failures and ends their other workers.
    supervises_jobs: bool = False
    driver_limits: bool = False
    compute: bool = False
    # Whether it knows the annotations of gangs. An earlier release refuses them.
    places_gangs: bool = False
    # Not a Handover, as a later release may have more. None where the chart does not say.
    device_handover: str | None = None

    def pod_spec(self) -> PodSpec:
        """What an admitted pod has that decides which nodes it may use."""
        return cast(PodSpec, {"tolerations": self.tolerations})

    @staticmethod
    def from_json(text: str) -> "Installation":
        return _FORMAT.load(text)


_FORMAT = Format("installation record", Installation)
