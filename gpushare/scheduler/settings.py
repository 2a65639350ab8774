"""The scheduler's configuration file, which the chart writes. Its form is internal."""

from pathlib import Path

import yaml
from pydantic import Field, ValidationError

from gpushare.admission.settings import AdmissionSettings
from gpushare.model.errors import GpushareError
from gpushare.model.selector import Spec
from gpushare.model.stored import describe_faults
from gpushare.placement.fairness.patience import DEFAULT_PATIENCE_SECONDS
from gpushare.placement.settings import PlacementSettings


class QueueSettings(Spec):
    patience_seconds: int = Field(DEFAULT_PATIENCE_SECONDS, ge=0)


class SchedulerSettings(Spec):
    admission: AdmissionSettings
    placement: PlacementSettings
    queue: QueueSettings = QueueSettings()
    # Whether the cluster has DRA, so that pods may have tickets whatever the handover is now.
    tickets: bool = False
    cert_manager: bool = False
    certificate_seconds: int = Field(90 * 24 * 3600, ge=10)


def read_settings(path: Path) -> SchedulerSettings:
    try:
        return SchedulerSettings.model_validate(yaml.safe_load(path.read_bytes()))
    except ValidationError as error:
        raise GpushareError(f"{path}: {describe_faults(error)}") from None
    except (OSError, yaml.YAMLError) as error:
        raise GpushareError(f"{path} cannot be read: {error}") from None
