"""From readings to verdicts. Sizes are in bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpushare.model.sizes import MIB
from gpushare.verify.bench import mib

BLOCK = 32 * MIB
ROOM = 256 * MIB
TOO_EARLY = "refused too early"
# Page tables, and what the driver keeps for its own records.
SLACK = 16 * MIB
# Modules and the like, which the agent's correction covers in a cluster.
_USUAL_UNSEEN, _MOST_UNSEEN = 64 * MIB, 512 * MIB


@dataclass(frozen=True)
class CheckResult:
    result: Literal["ok", "warning", "fault", "skipped"]
    message: str
    readings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Filling:
    """One kind of memory, taken until it was refused and then given back."""

    free: int
    taken: int
    refused: bool
    # Growth while it was held, and what was left of that afterwards.
    charged: int
    measured: int
    charged_after: int
    measured_after: int


def judge_filling(run: Filling) -> CheckResult:
    took = f"took {mib(run.taken)} of {mib(run.free)} free"
    if not run.refused or run.taken > run.free + SLACK:
        return CheckResult("fault", f"the limit does not hold: {took}")
    if nvml_disagrees(run):
        if run.measured_after > run.charged_after + SLACK:
            return CheckResult(
                "fault", f"memory escapes: {mib(run.measured_after)} stays once freed"
            )
        return CheckResult(
            "fault",
            f"memory escapes: {took}, the account grew by {mib(run.charged)}, "
            f"and NVML by {mib(run.measured)}",
        )
    if run.taken < run.free - 2 * BLOCK:
        if run.measured > run.taken + SLACK:
            rounds = f"the driver takes more than it is asked for: {took}"
            return CheckResult("fault", f"{rounds}, and NVML grew by {mib(run.measured)}")
        return CheckResult("fault", f"{TOO_EARLY}: {took}")
    if run.charged < run.taken - SLACK:
        return CheckResult("fault", f"{took}, and the agent would read only {mib(run.charged)}")
    if run.charged_after > max(0, run.measured_after) + SLACK:
        return CheckResult("fault", f"{mib(run.charged_after)} stays charged once freed")
    return CheckResult("ok", f"{took}; account {mib(run.charged)}, NVML {mib(run.measured)}")


def nvml_disagrees(run: Filling) -> bool:
    """Less is no fault: NVML leaves out managed memory, and a heap that is not yet used."""
    return (
        run.measured > min(run.charged, run.free) + SLACK
        or run.measured_after > run.charged_after + SLACK
    )


def judge_on_whole_card(runs: Sequence[Filling]) -> CheckResult:
    """Others' work moves the card's figure too, but not by the same amount each time."""
    last = runs[-1]
    repeats = all(
        abs(run.measured - last.measured) <= SLACK
        and abs(run.measured_after - last.measured_after) <= SLACK
        for run in runs
    )
    # Steady growth is as likely a neighbour's, so only what came and went with us is ours.
    ours = last.measured - last.measured_after > min(last.charged, last.free) + SLACK
    if not last.refused or not nvml_disagrees(last) or (repeats and ours):
        return judge_filling(last)
    return CheckResult(
        "warning",
        f"refused after {mib(last.taken)}, but NVML cannot confirm it: "
        "it shows only the whole card, whose use kept changing",
    )


def judge_unseen(size: int) -> Literal["warning", "fault"]:
    """For what the driver took on its own, and the account lacks."""
    return "fault" if size > _MOST_UNSEEN else "warning"


@dataclass(frozen=True)
class FrameworkRun:
    limit: int
    sizes: dict[str, int]
    taken: int
    refused: bool
    charged: int
    measured: int
    exact: bool


def judge_framework(run: FrameworkRun) -> CheckResult:
    took = f"took {mib(run.taken)} under {mib(run.limit)}"
    figures = f"{took}; account {mib(run.charged)}, NVML {mib(run.measured)}"
    over = run.measured - run.limit
    if not run.refused:
        return CheckResult("fault", f"the limit does not hold: {took}")
    if run.sizes["total"] > run.limit + SLACK:
        return CheckResult("fault", f"it sees {mib(run.sizes['total'])} under {mib(run.limit)}")
    if over > _MOST_UNSEEN and run.exact:
        return CheckResult("fault", f"memory escapes: {figures}")
    if run.taken == 0:
        return CheckResult("fault", f"{TOO_EARLY}: {figures}")
    if over > _USUAL_UNSEEN:
        whose = "which the hook did not see" if run.exact else "some of which may be others'"
        return CheckResult("warning", f"{figures}: {mib(over)} over, {whose}")
    if (card := run.sizes.get("totalGlobalMem", 0)) > run.limit:
        return CheckResult("warning", f"{figures}, but totalGlobalMem shows {mib(card)}")
    return CheckResult("ok", figures)
