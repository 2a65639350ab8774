"""How well a GPU's time is divided, in virtual time: python -m benchmarks.compute [PART ...]

It links the production policy and window with the simulated driver's timeline, and reads useful
time from the latter. Needs gcc. Exits 1 if a target is missed.
"""

import argparse
import itertools
import math
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpushare.hook.arbiter import Arbiter
from tests.native import virtual_card
from tests.native.activity import PretendHook
from tests.native.builds import Builds
from tests.native.virtual_card import (
    CRITICAL,
    MS,
    SECOND,
    US,
    VirtualCard,
    VirtualLoad,
    VirtualOutcome,
)

Play = Callable[..., list[VirtualOutcome]]
PARTS = ["mixes", "pairs", "caps", "settling", "latency", "cost"]
SETTINGS = ["slice", "switching", "mark_on_host", "mark_on_gpu", "queue_target"]
MIXES = 60
# The policy was tuned on seeds 1 to 60 and 1000 to 1119, with a look at 101 to 160.
FIRST_SEED = 2001
GPU_BOUND = {
    "20 µs kernels": VirtualLoad(kernel=20 * US, launches=2000),
    "training": VirtualLoad(kernel=200 * US, spread=8, launches=300),
    "3 ms kernels": VirtualLoad(kernel=3 * MS, launches=50, streams=2),
    "10 ms kernels": VirtualLoad(kernel=10 * MS, launches=20),
    "four processes": VirtualLoad(kernel=500 * US, processes=4),
    "5 ms graphs": VirtualLoad(kernel=5 * MS, graph=True, syncs=False),
    "100 ms graphs": VirtualLoad(kernel=100 * MS, graph=True, syncs=False),
}


def random_load(draw: random.Random) -> VirtualLoad:
    def between(low: float, high: float) -> float:
        return math.exp(draw.uniform(math.log(low), math.log(high)))

    kind = draw.choice(["training", "long", "graphs", "launch-bound", "decoding", "serving"])
    if kind == "training":
        load = VirtualLoad(
            kernel=between(60 * US, 2 * MS), spread=3, pause=between(100 * US, 20 * MS)
        )
    elif kind == "long":
        load = VirtualLoad(kernel=between(2 * MS, 100 * MS), launches=draw.randint(1, 20))
    elif kind == "graphs":
        kernel = between(1 * MS, 100 * MS)
        load = VirtualLoad(kernel=kernel, graph=True, launches=1, syncs=draw.random() < 0.5)
    elif kind == "launch-bound":
        kernel = between(20 * US, 50 * US)
        load = VirtualLoad(kernel=kernel, host=kernel * between(0.5, 4), launches=1000)
    elif kind == "decoding":
        kernel, pause = between(20 * US, 200 * US), between(50 * US, 2 * MS)
        load = VirtualLoad(kernel=kernel, launches=round(between(5, 300)), pause=pause)
    else:
        kernel, launches = between(50 * US, 1 * MS), draw.randint(10, 100)
        between_requests = kernel * launches / draw.uniform(0.1, 0.6)
        return VirtualLoad(kernel=kernel, launches=launches, between_requests=between_requests)
    if draw.random() < 0.2:
        load = load.but(on=between(100 * MS, SECOND), off=between(100 * MS, SECOND))
    return load.but(processes=draw.choice([1, 1, 1, 2, 4]), streams=draw.choice([1, 1, 2, 4]))


def random_mix(seed: int) -> list[VirtualLoad]:
    draw = random.Random(seed)
    weights = [draw.uniform(1, 6) for _ in range(draw.randint(2, 4))]
    return [random_load(draw).but(share=weight / sum(weights)) for weight in weights]


def owed(play: Play, card: VirtualCard, load: VirtualLoad) -> float:
    """Its share of what it does alone with no control. A server is owed all of its requests, up to
    its share of what it could do."""
    free = replace(card, controlled=False)
    flat_out = load.share * play(free, load.but(between_requests=0))[0].percent()
    return min(flat_out, play(free, load)[0].percent())


def judge(what: str, met: bool) -> bool:
    print(what if met else f"{what}  MISSED")
    return met


def mixes(play: Play, base: VirtualCard, first_seed: int) -> bool:
    met = True
    print(f"{MIXES} mixes: the worst tenant's points below its share; percent of the card in use")
    for slice_, controlled in itertools.product((base.slice, MS / 2, 8 * MS), (True, False)):
        shortfalls, totals = [], []
        for seed in range(first_seed, first_seed + MIXES):
            loads = random_mix(seed)
            card = replace(base, seed=seed, slice=slice_, controlled=controlled)
            got = [outcome.percent() for outcome in play(card, *loads)]
            short = [owed(play, card, load) - one for load, one in zip(loads, got, strict=True)]
            shortfalls.append(max(0, *short))
            totals.append(sum(got))
        median, p90 = statistics.median(shortfalls), statistics.quantiles(shortfalls, n=10)[-1]
        mean = statistics.mean(totals)
        has_targets = controlled and slice_ == base.slice
        met &= judge(
            f"  slices of {slice_ / MS:g} ms, {'control' if controlled else 'no control'}: "
            f"median {median:.1f}, p90 {p90:.1f}, most {max(shortfalls):.1f}; "
            f"mean {mean:.1f}, least {min(totals):.1f}",
            not has_targets or (median <= 2 and p90 <= 5 and mean >= 90),
        )
    return met


def pairs(play: Play, card: VirtualCard) -> bool:
    def percents(controlled: bool) -> list[list[float]]:
        each = replace(card, controlled=controlled)
        return [
            [one.percent() for one in play(each, a.but(share=0.75), b.but(share=0.25))]
            for a, b in itertools.product(GPU_BOUND.values(), repeat=2)
        ]

    met = True
    print("Every pair of GPU-bound loads, at 75 and 25 percent")
    for controlled in (True, False):
        got = percents(controlled)
        large, small, total = *zip(*got, strict=True), [sum(pair) for pair in got]
        met &= judge(
            f"  {'control' if controlled else 'no control'}: {min(large):.1f} to {max(large):.1f} "
            f"and {min(small):.1f} to {max(small):.1f}; "
            f"together mean {statistics.mean(total):.1f}, least {min(total):.1f}",
            not controlled or statistics.mean(total) >= 95,
        )
    return met


def caps(play: Play, card: VirtualCard) -> bool:
    met = True
    print("Points off caps of 10, 30 and 60 percent: alone; beside training")
    for name, load in GPU_BOUND.items():
        errors = [
            play(card, load.but(share=cap, limit=cap), *others)[0].percent() - 100 * cap
            for others in ([], [GPU_BOUND["training"].but(share=0.2)])
            for cap in (0.1, 0.3, 0.6)
        ]
        shown = [" ".join(f"{error:+.1f}" for error in half) for half in (errors[:3], errors[3:])]
        met &= judge(f"  {name}: {'; '.join(shown)}", max(map(abs, errors)) <= 2)
    return met


def settling(play: Play, card: VirtualCard) -> bool:
    """Settled: each second from then on gives the newcomer its share, within 5 points and
    one launch. It makes its context a tenth of a second before it launches."""
    met = True
    print("Seconds until a newcomer has its 75 percent, beside a load that had the card alone")
    for name, load in GPU_BOUND.items():
        newcomer = GPU_BOUND["training"].but(share=0.75, starts_at=2.9 * SECOND)
        _, got = play(
            card, load.but(share=0.25, syncs=True, launches=queued_launches(load)), newcomer
        )
        margin = 5 + 100 * load.kernel / SECOND
        off = [t for t in range(30, 80) if abs(got.percent(t / 10, t / 10 + 1) - 75) > margin]
        took = (off[-1] + 1) / 10 - 3 if off else 0
        queued = queued_launches(load) * load.kernel * load.processes / SECOND
        met &= judge(f"  {name}: {took:.1f}, with up to {queued:.2f} queued", took <= 1 + queued)
    return met


def queued_launches(load: VirtualLoad) -> int:
    return load.launches if load.syncs else 10


def latency(play: Play, base: VirtualCard) -> bool:
    met = True
    card = replace(base, length=100 * SECOND)
    print("A critical server's p99 against its own alone, beside one and three (with no control)")
    for name, launches in (("10 ms requests", 50), ("2 ms requests, no target", 10)):
        server = VirtualLoad(0.4, role=CRITICAL, launches=launches, between_requests=launches * MS)
        alone = play(replace(card, controlled=False), server)[0].p99()
        print(f"  {name}, {alone / MS:.1f} ms alone")
        for kind, load in GPU_BOUND.items():
            if load.kernel > 10 * MS:
                continue
            one, three, *free = (
                play(each, server, *[load.but(share=0.6 / count)] * count)[0].p99() / alone
                for each in (card, replace(card, controlled=False))
                for count in (1, 3)
            )
            met &= judge(
                f"    {kind}: {one:.2f} and {three:.2f} ({free[0]:.1f} and {free[1]:.1f})",
                launches < 50 or (one <= 1.5 and three <= 2),
            )
    return met


def arbiter_percent(cards: int, containers: int, busy: bool) -> float:
    """The one figure that is taken in real time, from the real program."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Arbiter() as arbiter:
        gpus = [f"GPU-{uuid.UUID(int=number % cards)}" for number in range(containers)]
        hooks = [
            PretendHook(Path(folder), str(n), gpu=gpu, busy=busy) for n, gpu in enumerate(gpus)
        ]
        arbiter.set_tenants(
            hook.tenant(1, gpus=(gpu,)) for hook, gpu in zip(hooks, gpus, strict=True)
        )
        schedstat = Path(f"/proc/{arbiter.pid}/schedstat")
        time.sleep(1)
        before = int(schedstat.read_text().split()[0])
        time.sleep(5)
        return 100 * (int(schedstat.read_text().split()[0]) - before) / (5 * SECOND)


def cost() -> bool:
    met = True
    print("The arbiter's percent of a core")
    for cards, containers in ((1, 2), (8, 16), (8, 100)):
        idle, contended = (arbiter_percent(cards, containers, busy) for busy in (False, True))
        met &= judge(
            f"  {containers} containers on {cards}: {idle:.2f} idle, {contended:.1f} all busy",
            idle < 1,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    for name in SETTINGS:
        flag = f"--{name.replace('_', '-')}-us"
        parser.add_argument(flag, dest=name, type=float, default=getattr(VirtualCard, name) / US)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    card = VirtualCard(**{name: getattr(args, name) * US for name in SETTINGS})
    with tempfile.TemporaryDirectory() as folder:
        program = virtual_card.build(Builds(Path(folder)), "-O2", "-flto")
        play = cache(partial(virtual_card.play, program))
        parts = {
            part.__name__: partial(part, play, card) for part in (pairs, caps, settling, latency)
        }
        parts |= {"mixes": partial(mixes, play, card, args.first_seed), "cost": cost}
        met = [parts[part]() for part in args.parts or PARTS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
