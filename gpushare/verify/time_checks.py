"""Whether this GPU's time can be divided. A miss is only a warning, as memory limits still hold."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpushare.hook.arbiter import ACTIVITY_NAME, EMPTY_GATE, GATE_NAME, Arbiter, TimeTenant
from gpushare.hook.files import COMPUTE_LIBRARY_NAME
from gpushare.model.sizes import MIB
from gpushare.verify import kinds
from gpushare.verify.bench import Bench, SharedLimit, open_context, seconds_until
from gpushare.verify.checks import Check
from gpushare.verify.child import Child
from gpushare.verify.errors import ProbeError, UnavailableError
from gpushare.verify.kernels import Kernels
from gpushare.verify.verdicts import ROOM, CheckResult

_KERNEL_SECONDS = 0.002
_BATCH = 25
_SETTLE_SECONDS = 0.5
_MEASURED_SECONDS = 1.5
_LATEST_MARK_SECONDS = 0.001
_TOLERATED_POINTS = 5
_PRODUCTS = 100
_ADVICE = "leave compute shares off on such nodes"


class _TimeShare(NamedTuple):
    percent: int
    limit_percent: int | None = None


@dataclass(frozen=True)
class _Launcher:
    """A process that is ready to launch."""

    cuda: Child
    function: int
    stream: int

    @classmethod
    def start(cls, bench: Bench, container: SharedLimit | None = None) -> "_Launcher":
        cuda = bench.start(container)
        open_context(cuda)
        kernels, stream = Kernels(cuda), kinds.new_stream(cuda)
        kernels.spin(stream)
        cuda.cuStreamSynchronize(stream)
        return cls(cuda, kernels.spin_function, stream)

    def begin(self, kernel_seconds: float, batch: int, start: float, seconds: float) -> None:
        """`cuda.receive` then gives the kernels a second."""
        load = self.function, self.stream, kernel_seconds, batch
        self.cuda.send("count_kernels", *load, start, start + seconds)


def _require_card(bench: Bench, contexts: int = 1) -> None:
    """Others' work would spoil the figures, and ours would slow theirs."""
    bench.require_free(ROOM, contexts)
    # The last check's processes may still be listed.
    try:
        alone = seconds_until(lambda: not bench.nvml.processes(), 2) is not None
    except ProbeError as error:
        raise UnavailableError(f"NVML does not say who else uses the card: {error}") from None
    if not alone:
        raise UnavailableError("it needs a card that nobody else uses")


def marks(bench: Bench) -> CheckResult:
    _require_card(bench)
    launcher = _Launcher.start(bench)
    try:
        late, cost = launcher.cuda.time_marks(
            launcher.function, launcher.stream, str(bench.folder())
        )
    except ProbeError as error:
        return CheckResult("warning", f"{error}: {_ADVICE}")
    readings = {"lateSeconds": round(late, 6), "costSeconds": round(cost, 7)}
    figures = f"one arrives {late * 1e6:.0f} us after its kernel, and costs {cost * 1e6:.1f} us"
    if late > _LATEST_MARK_SECONDS:
        return CheckResult("warning", f"{figures}: {_ADVICE}", readings)
    return CheckResult("ok", figures, readings)


def time_slice(bench: Bench) -> CheckResult:
    """An empty kernel waits out one turn of a neighbour that never rests."""
    _require_card(bench, contexts=2)
    busy, waiting = _Launcher.start(bench), _Launcher.start(bench)
    start = time.monotonic() + 0.1
    busy.begin(0.1, 2, start, 0.5)
    waiting.begin(0, 1, start, 0.5)
    seconds = 1 / max(1.0, waiting.cuda.receive())
    busy.cuda.receive()
    figures = f"a launch waits {seconds * 1e3:.1f} ms for a busy neighbour"
    return CheckResult("ok", figures, {"seconds": round(seconds, 5)})


def _controlled(bench: Bench, room: int) -> SharedLimit:
    container = replace(bench.container(room), library=COMPUTE_LIBRARY_NAME)
    (container.folder / GATE_NAME).write_bytes(EMPTY_GATE)
    return container


def _tenant(container: SharedLimit, share: _TimeShare) -> TimeTenant:
    folder = container.folder
    return TimeTenant(folder.name, (container.uuid,), folder, ACTIVITY_NAME, GATE_NAME, *share)


def _percent_of_card(launchers: Sequence[_Launcher], seconds: float) -> list[float]:
    start = time.monotonic() + _SETTLE_SECONDS
    for launcher in launchers:
        launcher.begin(_KERNEL_SECONDS, _BATCH, start, seconds)
    return [100 * _KERNEL_SECONDS * launcher.cuda.receive() for launcher in launchers]


def _divide(bench: Bench, *shares: _TimeShare) -> CheckResult:
    _require_card(bench, len(shares))
    containers = [_controlled(bench, ROOM) for _ in shares]
    with Arbiter() as arbiter:
        arbiter.set_tenants(map(_tenant, containers, shares))
        launchers = [_Launcher.start(bench, container) for container in containers]
        got = _percent_of_card(launchers, _MEASURED_SECONDS)
    wanted = [share.limit_percent or share.percent for share in shares]
    figures = f"kernels ran for {' and '.join(f'{part:.0f} %' for part in got)} of the time"
    readings = {"percent": [round(part, 1) for part in got]}
    if any(abs(part - due) > _TOLERATED_POINTS for part, due in zip(got, wanted, strict=True)):
        return CheckResult("warning", f"{figures}: {_ADVICE}", readings)
    return CheckResult("ok", figures, readings)


def cublas(bench: Bench) -> CheckResult:
    """NVIDIA's own libraries could launch through private tables, and so pass no gate."""
    container = _controlled(bench, 1024 * MIB)
    torch = bench.start(container, framework={})
    torch.start_framework("torch")
    torch.framework_step("sizes")
    with Arbiter() as arbiter:
        arbiter.set_tenants([_tenant(container, _TimeShare(100))])

        def launches() -> int:
            torch.framework_step("multiply", _PRODUCTS)
            time.sleep(_SETTLE_SECONDS)  # the arbiter looks seldom at a lone container
            return arbiter.report()[0].launches

        before = launches()
        seen = launches() - before
    figures = f"the hook saw {seen} launches in {_PRODUCTS} matrix products"
    if seen < _PRODUCTS:
        return CheckResult("warning", f"{figures}: {_ADVICE}", {"launches": seen})
    return CheckResult("ok", figures, {"launches": seen})


def _multiply_unhooked(bench: Bench) -> None:
    torch = bench.start(framework={})
    torch.start_framework("torch")
    torch.framework_step("multiply", 1)


TIME_CHECKS = (
    Check("time: marks", marks, _Launcher.start),
    Check("time: the card's slices", time_slice, _Launcher.start),
    Check("time: cuBLAS", cublas, _multiply_unhooked),
    Check(
        "time: shares of 75 and 25",
        lambda bench: _divide(bench, _TimeShare(75), _TimeShare(25)),
        _Launcher.start,
    ),
    Check("time: a cap of 30", lambda bench: _divide(bench, _TimeShare(30, 30)), _Launcher.start),
)
