"""The ``admission`` section of the scheduler's configuration."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from gpushare.model.installation import Handover
from gpushare.model.selector import Spec
from gpushare.model.sizes import DEFAULT_CONTEXT_OVERHEAD_MIB, parse_overhead

_Overhead = Annotated[int | None, BeforeValidator(lambda value: parse_overhead(str(value)))]


class HideGpus(Spec):
    enabled: bool = False
    exempt_namespaces: tuple[str, ...] = ()


class AdmissionSettings(Spec):
    image: str = "gpushare"
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: tuple[dict[str, str], ...] = ()
    runtime_class_name: str | None = "nvidia"
    device_handover: Handover = "envvar"
    # In MiB. None stands for `auto`.
    context_overhead: _Overhead = None
    tolerations: tuple[dict[str, Any], ...] = ()
    volcano: bool = False
    openshift: bool = False
    driver_limits: bool = False
    compute: bool = False
    translate: bool = False
    # Only `check` sets this, in place of a namespace's label.
    namespace_default: str | None = None
    strict_affinity: bool = False
    hide_gpus: HideGpus = HideGpus()

    @property
    def context_overhead_mib(self) -> int:
        """What a grant must exceed."""
        chosen = self.context_overhead
        return DEFAULT_CONTEXT_OVERHEAD_MIB if chosen is None else chosen
