"""What NVML says of the cards, as plain data, and which of them may be offered."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from gpushare.model.inventory import Gpu

# The driver keeps its samples of processes for at least this long.
SAMPLES_KEPT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class GpuDevice:
    """What does not change while the driver is loaded."""

    # Its size is 0 where NVML gives none.
    gpu: Gpu
    # The N of /dev/nvidiaN.
    minor: int | None = None
    # As on a GH200, where the node's page cache also lives in its memory.
    is_numa_node: bool = False
    # An old driver does not tell its reserve, so the size may differ from one start to the next.
    reserve_is_guess: bool = False
    # The driver can hold a cgroup to a limit on it.
    limits_cgroups: bool = False


@dataclass(frozen=True, slots=True)
class TimeSamples:
    """Who has run on a card since it was last read."""

    # How long that is. The first reading stands for no time, though it names who ran before it.
    seconds: float
    # By process: the part of that time in which its kernels ran. The last one that ran stays
    # named with 0 for as long as the card rests, and so does one whose work rounds to nothing.
    ratios: Mapping[int, float] = field(default_factory=dict)

    @property
    def working(self) -> set[int]:
        return {pid for pid, ratio in self.ratios.items() if ratio}


@dataclass(frozen=True, slots=True)
class Reading:
    """One card at one moment. None stands for what the driver does not tell."""

    card: GpuDevice
    # Why it cannot be read.
    fault: str | None = None
    mig: bool = False
    needs_recovery: bool | None = None
    # Why pods could not use it, although it is sound.
    unshareable: str | None = None
    # Since the last reading.
    xids: tuple[int, ...] = ()
    used_bytes: int | None = None
    utilization: float | None = None
    process_bytes: Mapping[int, int] = field(default_factory=dict)
    time_samples: TimeSamples | None = None


@dataclass(frozen=True, slots=True)
class NvmlSnapshot:
    readings: tuple[Reading, ...] = ()
    # Why NVML as a whole gave no answer.
    fault: str | None = None
    # The library or the driver is not there at all, as on a node without GPUs.
    no_driver: bool = False
    # Cards that NVML counts but cannot name.
    problems: tuple[str, ...] = ()

    def aged(self) -> "NvmlSnapshot":
        """Standing in for a newer one: its XIDs have been heard, and its figures are past."""
        readings = (
            replace(r, xids=(), used_bytes=None, utilization=None, time_samples=None)
            for r in self.readings
        )
        return replace(self, readings=tuple(readings))

    def unread(self, why: str) -> "NvmlSnapshot":
        """The same cards, of which nothing is known now. Allocate still needs their files."""
        readings = (Reading(r.card, r.fault or why, r.mig) for r in self.readings)
        return NvmlSnapshot(tuple(readings), fault=why)


def why_left_out(reading: Reading, excluded: Collection[str]) -> str | None:
    gpu = reading.card.gpu
    if gpu.uuid in excluded or str(gpu.index) in excluded:
        return "it is listed in agent.excludeGpus"
    if reading.mig:
        return "MIG is enabled on it"
    if not gpu.memory_mib:
        return "NVML does not report its memory"
    return None


def describe(gpu: Gpu) -> str:
    return f"GPU {gpu.index} ({gpu.uuid})"
