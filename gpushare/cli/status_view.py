"""Draws ``gpushare status``: every device of a small cluster, and a summary of a large one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

from rich.text import Text

from gpushare.cli.display import Cell, Screen, size, table
from gpushare.inspect.status import Allowance, ClusterStatus, GpuStatus, Holder, NodeSummary
from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.sizes import format_bandwidth
from gpushare.model.wording import counted, some

_MOST_DEVICE_LINES = 48
# Of each list in a summary, which then fits 24 lines.
_MOST_ROWS = 4
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")


def show_status(screen: Screen, status: ClusterStatus, *, in_full: bool = False) -> None:
    nodes = status.nodes
    if not nodes:
        screen.show("No node offers GPUs or RDMA yet. To learn why, run: gpushare doctor")
        return
    in_full = in_full or sum(2 + len(n.gpus) + len(n.nics) for n in nodes) <= _MOST_DEVICE_LINES
    screen.show(_headline(status), "")
    if in_full:
        _show_nodes(screen, nodes)
    else:
        _show_summary(screen, nodes)
    if status.allowances:
        _show_allowances(screen, status.allowances, in_full)
    screen.show(_largest(status))
    if status.waiting:
        lead = f"{counted(len(status.waiting), 'pod')} waiting"
        more = f": {some(status.waiting)}. " if in_full else ". "
        hint = f"gpushare explain {status.waiting[0]}"
        screen.show(Text.assemble((lead, "yellow"), more, "See why: ", (hint, "bold")))
    if not in_full:
        screen.show(Text("Name nodes to see their pods, or see all with -o wide.", "dim"))


def _headline(status: ClusterStatus) -> Text:
    gpus = [gpu for node in status.nodes for gpu in node.gpus]
    pods = {
        (holder.namespace, holder.pod)
        for node in status.nodes
        for holders in (*(gpu.pods for gpu in node.gpus), *(nic.pods for nic in node.nics))
        for holder in holders
    }
    granted, total = sum(g.granted_mib for g in gpus), sum(g.memory_mib for g in gpus)
    return Text.assemble(
        (f"{counted(len(pods), 'pod')} on {counted(len(gpus), 'GPU')}", "bold"),
        f" in {counted(len(status.nodes), 'node')}: {size(granted)} of {size(total)} granted",
        f" ({granted / total:.0%})" if total else "",
    )


def _show_nodes(screen: Screen, nodes: Sequence[NodeSummary]) -> None:
    rows = [list(_device_rows(screen, node)) for node in nodes]
    # One table for each node, with the same columns in all.
    widths = [max((len(row[i]) for each in rows for row in each), default=0) for i in range(4)]
    for node, devices in zip(nodes, rows, strict=True):
        pools = "".join(f"  pool {name}" for name in node.pools)
        screen.show(Text.assemble((node.name, "bold"), (pools, "blue"), "  ", _room(node)))
        grid = table(("", "", "", ">", ""), devices)
        for column, width in zip(grid.columns, widths, strict=False):
            column.width = width
        if devices:
            screen.show(grid)
        screen.show("")


def _room(node: NodeSummary) -> Text:
    if node.unavailable:
        return Text(f"takes no pods: {node.unavailable}", "red")
    host = f"{node.cpu_free_milli // 100 / 10:g} CPU and {size(node.host_memory_free_mib)} RAM free"
    return Text(f"{_fits(node)}; {host}", "dim")


def _fits(node: NodeSummary) -> str:
    parts = []
    if node.largest_fit_mib:
        parts.append(size(node.largest_fit_mib))
    if node.whole_gpus_free:
        parts.append(counted(node.whole_gpus_free, "whole GPU"))
    if node.rdma_free_gbps:
        parts.append(format_bandwidth(node.rdma_free_gbps))
    return f"fits {', '.join(parts)}" if parts else "full"


def _device_rows(screen: Screen, node: NodeSummary) -> Iterator[list[Cell]]:
    next_colour = cycle(_COLOURS)
    colours: dict[tuple[str, str], str] = defaultdict(lambda: next(next_colour))
    width = 20 if screen.width >= 100 else 10

    def cells(
        holders: Sequence[Holder],
        total: int,
        show: Callable[[int], str],
        unavailable: str | None,
        outside: int = 0,
        last: str = "",
    ) -> list[Cell]:
        parts = [(h.amount, colours[h.namespace, h.pod], f"{h.namespace}/{h.pod}") for h in holders]
        if outside:
            parts.append((outside, "white", "outside gpushare"))
        notes = [Text(f"unavailable: {unavailable}", "red")] if unavailable else []
        times = [*map(_time_of, holders), ""]
        notes += [
            Text.assemble((who, style), f" {show(amount)}", (time, "dim"))
            for (amount, style, who), time in zip(parts, times, strict=False)
        ]
        if last:
            notes.append(Text(last, "dim"))
        return [
            screen.bar([part[:2] for part in parts], total, width),
            _out_of(sum(part[0] for part in parts), total, show),
            Text(", ").join(notes),
        ]

    for gpu in node.gpus:
        held = cells(
            gpu.pods, gpu.memory_mib, size, gpu.unavailable, gpu.outside_mib, _time_left(gpu)
        )
        yield [f"  GPU {gpu.index}", gpu.model.removeprefix("NVIDIA "), *held]
    for nic in node.nics:
        held = cells(nic.pods, nic.gbps, format_bandwidth, nic.unavailable)
        yield [f"  {nic.name}", nic.link_layer, *held]


def _time_of(holder: Holder) -> str:
    return f" (compute {' + '.join(map(str, holder.compute))})" if holder.compute else ""


def _time_left(gpu: GpuStatus) -> str:
    if gpu.no_guarantees:
        return f"no compute guarantees: {gpu.no_guarantees}"
    if gpu.compute_percent is None or not gpu.free_mib:
        return ""
    return f"{max(0, WHOLE_CARD - gpu.compute_percent)}% of compute free"


def _out_of(used: int, total: int | None, show: Callable[[int], str]) -> str:
    return f"{show(used)}, no limit" if total is None else f"{show(used)} / {show(total)}"


def _show_summary(screen: Screen, nodes: Sequence[NodeSummary]) -> None:
    by_model: dict[str, list[GpuStatus]] = defaultdict(list)
    for node in nodes:
        for gpu in node.gpus:
            by_model[gpu.model.removeprefix("NVIDIA ")].append(gpu)
    groups = sorted(by_model.items(), key=lambda item: (-len(item[1]), item[0]))
    if len(groups) > _MOST_ROWS + 1:
        rest = groups[_MOST_ROWS:]
        groups[_MOST_ROWS:] = [(f"{len(rest)} other models", [g for _, gs in rest for g in gs])]
    rows: list[list[Cell]] = []
    for model, gpus in groups:
        granted, total = sum(g.granted_mib for g in gpus), sum(g.memory_mib for g in gpus)
        bar, free = screen.bar([(granted, "cyan")], total, 12), [gpu.free_mib for gpu in gpus]
        amounts = _out_of(granted, total, size), size(sum(free))
        rows.append([model, f"{len(gpus):,}", bar, *amounts])
    if nics := [nic for node in nodes for nic in node.nics]:
        granted, total = sum(n.granted_gbps for n in nics), sum(n.gbps for n in nics)
        bar = screen.bar([(granted, "magenta")], total, 12)
        offered = (nic for node in nodes if not node.unavailable for nic in node.nics)
        free_gbps = sum(max(n.gbps - n.granted_gbps, 0) for n in offered if not n.unavailable)
        amounts = _out_of(granted, total, _rate), _rate(free_gbps)
        rows.append(["RDMA NICs", f"{len(nics):,}", bar, *amounts])
    screen.show(table(("MODEL", ">COUNT", "", ">GRANTED", ">FREE"), rows, wrap=0), "")
    closed = Counter(node.unavailable for node in nodes if node.unavailable)
    sick = [n.name for n in nodes if any(g.unavailable for g in n.gpus)]
    sick += [n.name for n in nodes if any(nic.unavailable for nic in n.nics) and n.name not in sick]
    if closed:
        reason, count = closed.most_common(1)[0]
        text = f"Closed to new pods: {counted(closed.total(), 'node')} ({count:,}: {reason})"
        screen.show(Text(text, "red"))
    if sick:
        screen.show(Text(f"Unhealthy devices on {some(sick)}", "red"))
    if closed or sick:
        screen.show("")


def _rate(gbps: int) -> str:
    return f"{gbps // 100 / 10:g}Tbps" if gbps >= 10_000 else format_bandwidth(gbps)


def _show_allowances(screen: Screen, allowances: Sequence[Allowance], in_full: bool) -> None:
    shown = allowances if in_full else sorted(allowances, key=_fullness, reverse=True)[:_MOST_ROWS]
    rows: list[list[Cell]] = []
    for one in shown:
        colour = "yellow" if _fullness(one) >= 0.9 else "green"
        bar = screen.bar([(one.used, colour)], one.limit or 0, 20 if in_full else 12)
        rows.append(
            [
                Text.assemble((f"{one.kind} ", "dim"), one.name),
                "" if one.limit is None else bar,
                _out_of(one.used, one.limit, _rate if one.resource == "rdma" else size),
                Text(one.problem, "red") if one.problem else Text(one.note, "dim"),
            ]
        )
    screen.show(table(("", "", ">", ""), rows))
    if rest := len(allowances) - len(shown):
        screen.show(Text(f"and {rest:,} more that are no fuller", "dim"))
    screen.show("")


def _fullness(allowance: Allowance) -> float:
    if allowance.problem or allowance.limit == 0:
        return float("inf")
    return allowance.used / allowance.limit if allowance.limit else 0


def _largest(status: ClusterStatus) -> Text:
    where = f" in {status.namespace}" if status.namespace else ""
    lead = f"Largest request that fits{where}: "
    best = max(status.nodes, key=lambda node: (node.largest_fit_mib, not node.pools))
    if not best.largest_fit_mib:
        return Text.assemble(lead, ("none", "yellow"))
    text = Text.assemble(lead, (size(best.largest_fit_mib), "bold green"), _where(best))
    widest = max(status.nodes, key=lambda node: (node.whole_gpus_free, not node.pools))
    if widest.whole_gpus_free > 1:
        whole = counted(widest.whole_gpus_free, "whole GPU")
        text.append(", or ").append(whole, "bold green").append(_where(widest))
    return text


def _where(node: NodeSummary) -> str:
    return f" on {node.name} (pool {some(node.pools)})" if node.pools else f" on {node.name}"
