"""Since when a container has surely run nothing on its GPUs. No I/O: time is passed in.

An NVML sample names only the process that was running at one instant, so a light user can go
unnamed for hours beside a busy one. But it cannot launch work without running on a CPU. So while
its card works, a container is idle only if the processes that have the card open are asleep.
Any doubt starts its clock afresh.
"""

from dataclasses import dataclass, replace

from gpushare.agent.devices.readings import SAMPLES_KEPT_SECONDS, Reading
from gpushare.agent.usage.attribution import NOISE_MIB
from gpushare.model.sizes import MIB

# Of one core. On an H100, CUDA's own threads took 0.0014 in a process that slept.
_ASLEEP_CPU_RATIO = 0.003
# Over a longer time, real work could hide within what a sleeping process may use.
_LONGEST_BLIND_SECONDS = 120.0
# Samples come later than the card's own figure, so one look without any means nothing.
_LOOKS_WITHOUT_SAMPLES = 3


@dataclass(frozen=True, slots=True)
class Sighting:
    """One running container at one look, on all of its cards."""

    # Differs if it has restarted, or its processes or their GPU memory have changed.
    fingerprint: str
    has_processes: bool = True
    # What those processes have used since they started. None if it cannot be read.
    cpu_seconds: float | None = 0.0
    # It ran something, or something ran that may have been its own.
    ran: bool = False
    # Its card works, or NVML names it with no time: either could hide a little work of its own.
    beside_work: bool = False


@dataclass(frozen=True, slots=True)
class IdleClock:
    since: float
    seen: float
    fingerprint: str
    cpu_seconds: float | None = None
    # At the last look. What it launched then may show on the card only now.
    awake: bool = False

    @property
    def seconds(self) -> float:
        return self.seen - self.since


def advance_clock(clock: IdleClock | None, sighting: Sighting, now: float) -> IdleClock:
    fresh = IdleClock(now, now, sighting.fingerprint, sighting.cpu_seconds, sighting.has_processes)
    if clock is None or clock.fingerprint != sighting.fingerprint:
        return fresh
    gap = now - clock.seen
    awake = (
        clock.cpu_seconds is None
        or sighting.cpu_seconds is None
        or sighting.cpu_seconds - clock.cpu_seconds > _ASLEEP_CPU_RATIO * max(gap, 1)
    )
    if gap <= SAMPLES_KEPT_SECONDS:
        doubt = sighting.beside_work and (awake or clock.awake)
    else:
        # With no process to go by, one may have come and gone unseen.
        doubt = awake or not sighting.has_processes or gap > _LONGEST_BLIND_SECONDS
    return replace(fresh, since=now if sighting.ran or doubt else clock.since, awake=awake)


def is_working(reading: Reading) -> bool:
    """True where the driver does not say."""
    return (
        reading.utilization != 0 or not reading.time_samples or bool(reading.time_samples.working)
    )


def hides_holders(reading: Reading) -> bool:
    """Some drivers list no processes, and then nobody can be seen to sleep."""
    return not reading.process_bytes and (reading.used_bytes or 0) > NOISE_MIB * MIB


class UnnamedWork:
    """Finds cards that work for nobody whom NVML names, as with drivers that hide processes."""

    def __init__(self) -> None:
        self._looks: dict[str, int] = {}

    def on(self, reading: Reading) -> bool:
        """Call it once a look."""
        uuid, samples = reading.card.gpu.uuid, reading.time_samples
        unnamed = bool(reading.utilization) and not (samples and samples.ratios)
        self._looks[uuid] = self._looks.get(uuid, 0) + 1 if unnamed else 0
        return unnamed and (
            self._looks[uuid] >= _LOOKS_WITHOUT_SAMPLES or not reading.process_bytes
        )
