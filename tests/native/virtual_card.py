"""Runs made-up programs on one card in virtual time, under the production policy and window."""

from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from tests.native.builds import ROOT, output_of

US, MS, SECOND = 1_000, 1_000_000, 1_000_000_000
NORMAL, CRITICAL, MEASURED = range(3)
SAMPLES_A_SECOND = 10
LINKED = [
    *(f"arbiter/{name}.c" for name in ("signs", "charge", "policy")),
    "hook/compute/window.c",
    "simgpu/timeline.c",
]


# Both classes list their fields as programs/virtual_card.c reads them. Times are in nanoseconds.
@dataclass(frozen=True)
class VirtualCard:
    controlled: bool = True
    length: float = 12 * SECOND
    seed: int = 1
    slice: float = 2090 * US
    switching: float = 150 * US
    mark_on_host: float = 1.4 * US
    mark_on_gpu: float = 2 * US
    queue_target: float = 4 * MS
    arbiter_dies_at: float = 0


@dataclass(frozen=True)
class VirtualLoad:
    """Each process repeats a step: some launches, then perhaps a synchronisation and a pause."""

    share: float = 0.5
    limit: float = 1
    role: int = NORMAL
    processes: int = 1
    streams: int = 1
    kernel: float = 200 * US
    spread: float = 1
    launches: int = 200
    graph: bool = False
    host: float = 5 * US  # for each launch
    syncs: bool = True
    pause: float = 0
    between_requests: float = 0  # a step then waits for a request, and they come at random
    on: float = 0
    off: float = 0
    starts_at: float = 0
    stops_at: float = 0  # as by SIGSTOP
    loses_marks: bool = False

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class VirtualOutcome:
    useful: list[int]  # running totals, from the driver
    charged: list[int]  # the same, by the arbiter's account
    latency: list[int]

    def percent(self, start=2.0, end=None, totals=None):
        """Of the card, between two times in seconds."""
        totals = totals or self.useful
        first = round(start * SAMPLES_A_SECOND)
        last = len(totals) - 1 if end is None else round(end * SAMPLES_A_SECOND)
        return 100 * (totals[last] - totals[first]) / ((last - first) * SECOND / SAMPLES_A_SECOND)

    def p99(self):
        return sorted(self.latency)[len(self.latency) * 99 // 100]


def build(builds, *flags, compiler=("gcc",)) -> Path:
    native = ROOT / "native"
    sources = [native / source for source in LINKED]
    return builds.program("virtual_card", *sources, f"-I{native}", "-lm", *flags, compiler=compiler)


def play(program, card, *loads) -> list[VirtualOutcome]:
    numbers = " ".join(str(float(n)) for part in (card, *loads) for n in astuple(part))
    series = [defaultdict(list) for _ in loads]
    for line in output_of([program, len(loads)], input=numbers).splitlines():
        name, tenant, value = line.split()
        series[int(tenant)][name].append(int(value))
    return [VirtualOutcome(one["useful"], one["charged"], one["latency"]) for one in series]
