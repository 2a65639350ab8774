"""Follows each container's use of GPU time, and how long it has gone without any."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpushare.agent.devices.readings import Reading
from gpushare.agent.pods import Tenant
from gpushare.agent.state import AgentState
from gpushare.agent.usage.gpu_time import (
    ContainerKey,
    TimeMeter,
    UseKey,
    advance_meters,
    time_by_container,
)
from gpushare.agent.usage.idle_file import IdleFile
from gpushare.agent.usage.idleness import (
    IdleClock,
    Sighting,
    UnnamedWork,
    advance_clock,
    hides_holders,
    is_working,
)
from gpushare.agent.usage.processes import Processes

# NVML may hang, and then no look comes to say that these figures are old.
_FRESH_SECONDS = 5.0
# A process may be named by a sample for a moment after it has ended.
_REMEMBERED_SECONDS = 15.0


class TimeWatch:
    def __init__(self, state: AgentState, processes: Processes, file: IdleFile) -> None:
        self._state, self._processes, self._file = state, processes, file
        self._meters: dict[UseKey, TimeMeter] = {}
        self._clocks = file.load()
        self._places: dict[int, tuple[tuple[str, ...], float]] = {}
        self._unnamed = UnnamedWork()
        self._launched: set[ContainerKey] = set()
        self._named_early: set[int] = set()
        self._looked = 0.0
        self._writing = False

    def take_over(self) -> None:
        """The agent before this one may have seen launches that this one could not."""
        self._writing = True
        for key, theirs in self._file.load().items():
            if (own := self._clocks.get(key)) and theirs.since > own.since:
                self._clocks[key] = replace(own, since=min(theirs.since, own.seen))

    def note_launches(self, containers: Collection[ContainerKey]) -> None:
        self._launched.update(containers)

    def meters(self, now: float) -> Mapping[UseKey, TimeMeter]:
        if now - self._looked > _FRESH_SECONDS:
            for meter in self._meters.values():
                meter.lose_track()
        return self._meters

    def idle_seconds(self, now: float) -> dict[ContainerKey, float]:
        """Only of containers whose cards have just been read."""
        fresh = now - self._looked <= _FRESH_SECONDS
        return {k: c.seconds for k, c in self._clocks.items() if fresh and c.seen == self._looked}

    def idle_pods(self, now: float) -> dict[str, float]:
        """By UID. A pod is idle for as long as the least idle of its GPU containers."""
        known, pods = self.idle_seconds(now), {}
        for uid, tenant in self._state.tenants.by_uid.items():
            keys = [(uid, part.name) for part in tenant.live_parts() if part.gpus]
            if keys and all(key in known for key in keys):
                pods[uid] = min(known[key] for key in keys)
        return pods

    def look(self, now: float) -> None:
        """Call it once for each survey."""
        state = self._state
        readings = {r.card.gpu.uuid: r for r in state.survey.readings if r.time_samples}
        if state.tenants.held() is None:
            # These samples cover the time since the last agent stopped, so they must not be lost.
            samples_of = (r.time_samples.working for r in readings.values() if r.time_samples)
            self._named_early.update(*samples_of)
            return
        owners = self._owners(list(readings.values()), now)
        present = [(use.tenant.uid, use.container, use.gpu) for use in state.usage.uses]
        times: dict[UseKey, tuple[float, float]] = {}
        suspect = set() if self._named_early <= owners.keys() else set(readings)
        ran = self._launched | {key for pid in self._named_early if (key := owners.get(pid))}
        self._launched, self._named_early = set(), set()
        for uuid, reading in readings.items():
            samples = reading.time_samples
            assert samples
            parts = time_by_container(samples, owners)
            ran.update(key for key, part in parts.items() if part)
            unnamed = self._unnamed.on(reading)
            hidden = hides_holders(reading) and is_working(reading)
            if unnamed or hidden or not samples.working <= owners.keys():
                suspect.add(uuid)
            for use in (use for use in present if use[2] == uuid and not unnamed):
                times[use] = parts.get(use[:2], 0) * samples.seconds, samples.seconds
        self._meters = advance_meters(self._meters, present, times)
        self._clocks = self._advance_clocks(readings, owners, ran, suspect, now)
        self._looked = now
        if self._writing and self._clocks:
            self._file.save(self._clocks)

    def _advance_clocks(
        self,
        readings: Mapping[str, Reading],
        owners: Mapping[int, ContainerKey | None],
        ran: Collection[ContainerKey],
        suspect: set[str],
        now: float,
    ) -> dict[ContainerKey, IdleClock]:
        held: dict[ContainerKey | None, list[tuple[int, int]]] = defaultdict(list)
        for reading in readings.values():
            for pid, size in reading.process_bytes.items():
                held[owners.get(pid)].append((pid, size))
        # A stranger may be the process of a container that shows none, as under a sandboxed runtime
        # or while its pod's status is stale.
        with_strangers = {
            uuid for uuid, reading in readings.items() if _may_work_for_stranger(reading, owners)
        }
        samples = (reading.time_samples for reading in readings.values())
        named = {owners.get(pid) for each in samples if each for pid in each.ratios}
        clocks = {}
        for uid, tenant in self._state.tenants.by_uid.items():
            parts = [part for part in tenant.live_parts() if part.gpus]
            # Such as a debugging container, which has no clock of its own.
            ungranted = {*tenant.containers.values()} - {part.name for part in parts}
            pod_ran = any((uid, name) in ran for name in ungranted)
            for part in (part for part in parts if part.name in tenant.running):
                key, cards = (uid, part.name), {gpu.uuid for gpu in part.gpus}
                doubtful = suspect if held[key] else suspect | with_strangers
                may_have_run = key in ran or pod_ran or not doubtful.isdisjoint(cards)
                if cards <= readings.keys():
                    sighting = Sighting(
                        _fingerprint(tenant, part.name, held[key]),
                        has_processes=bool(held[key]),
                        cpu_seconds=self._processes.cpu_seconds({pid for pid, _ in held[key]}),
                        ran=may_have_run,
                        beside_work=key in named or any(is_working(readings[c]) for c in cards),
                    )
                    clocks[key] = advance_clock(self._clocks.get(key), sighting, now)
                elif key in self._clocks and not may_have_run:
                    clocks[key] = self._clocks[key]
        return clocks

    def _owners(self, readings: Sequence[Reading], now: float) -> dict[int, ContainerKey | None]:
        """None for a process of no granted pod. One that cannot be found is left out."""
        pids = {pid for r in readings for pid in r.process_bytes} | self._named_early
        pids.update(pid for r in readings if r.time_samples for pid in r.time_samples.ratios)
        self._places = {
            pid: known
            for pid, known in self._places.items()
            if now - known[1] < _REMEMBERED_SECONDS
        } | {pid: (ids, now) for pid, ids in self._processes.locate(pids).items()}
        tenants = self._state.tenants.by_uid.values()
        by_id = {i: (t.uid, name) for t in tenants for i, name in t.containers.items()}
        return {
            pid: next((by_id[i] for i in ids if i in by_id), None)
            for pid, (ids, _) in self._places.items()
        }


def _may_work_for_stranger(reading: Reading, owners: Mapping[int, ContainerKey | None]) -> bool:
    named = reading.time_samples.ratios if reading.time_samples else ()
    pids = (*reading.process_bytes, *named)
    return is_working(reading) and any(owners.get(pid) is None for pid in pids)


def _fingerprint(tenant: Tenant, container: str, held: Collection[tuple[int, int]]) -> str:
    runs = sorted(i[:12] for i, name in tenant.containers.items() if name == container)
    return f"{runs} {sorted(held)}"
