"""``gpushare top``: used against granted GPU memory and time, for each container."""

import argparse
import asyncio
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from gpushare.cli import connection
from gpushare.cli.display import Cell, Screen, age, print_json, size, table, warn
from gpushare.inspect.top import Top, TopRow, read_top
from gpushare.kube.client import ApiError, Client
from gpushare.kube.survey import read_installation
from gpushare.model.wording import counted, some

_REFRESH_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_cluster_arguments(parser)
    connection.add_namespace_arguments(
        parser, "only this namespace", every="all namespaces (the default)"
    )
    connection.add_output_argument(parser)
    parser.add_argument("--once", action="store_true", help="print and exit, as when piped")


def main(args: argparse.Namespace) -> int:
    return connection.with_cluster(args, lambda api: _run(api, args))


async def _run(api: Client, args: argparse.Namespace) -> int:
    screen = Screen()
    installation, _ = await read_installation(api)
    top = await read_top(api, installation, args.namespace)
    if args.output or args.once or not screen.is_terminal:
        if args.output:
            print_json(top)
        else:
            screen.show(*_draw(screen, top))
        if top.unreachable:
            warn(_silence(top))
        return int(bool(top.unreachable))
    with Live(console=screen, auto_refresh=False) as live:
        trouble = _silence(top)
        while True:
            live.update(Group(*_draw(screen, top), Text(trouble, "red")), refresh=True)
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                top = await read_top(api, installation, args.namespace)
                trouble = _silence(top)
            except ApiError as error:
                trouble = f"These figures are old: {error}"


def _draw(screen: Screen, top: Top) -> Iterator[RenderableType]:
    uses = top.containers
    if not uses:
        yield "No container is known to hold GPU memory."
        return
    known = [use for use in uses if use.used_mib is not None]
    used, granted = sum(u.used_mib or 0 for u in known), sum(u.granted_mib for u in known)
    line = Text(f"{size(used)} used of {size(granted)} granted", "bold")
    if idle := [use.granted_mib for use in uses if use.idle or use.long_idle]:
        line.append(f"; {size(sum(idle))} in {counted(len(idle), 'idle grant')}", "yellow")
    yield line
    yield ""
    times: list[str] = []
    if any(use.compute_percent is not None for use in uses):
        times = [">TIME", ">SHARE", ">WAITS"]
    elif any(use.time_percent for use in uses):
        times = [">TIME"]
    headings = "POD", "CONTAINER", "GPU", "", ">USED", ">GRANTED", *times, ""
    yield table(headings, (_row(screen, use, len(times)) for use in uses), wrap=0)


def _row(screen: Screen, use: TopRow, time_columns: int) -> list[Cell]:
    percents = use.time_percent, use.compute_percent, use.waiting_percent
    return [
        f"{use.namespace}/{use.pod}",
        use.container,
        f"{use.node}/{'?' if use.gpu_index is None else use.gpu_index}",
        screen.bar([(use.used_mib or 0, "red" if use.over_grant else "cyan")], use.granted_mib, 10),
        "unknown" if use.used_mib is None else size(use.used_mib),
        size(use.granted_mib),
        *("-" if percent is None else f"{percent}%" for percent in percents[:time_columns]),
        Text(", ").join(_notes(use)),
    ]


def _notes(use: TopRow) -> Iterator[Text]:
    if use.long_idle:
        yield Text(f"idle for {age(use.idle_seconds or 0)}", "yellow")
    elif use.idle:
        yield Text("idle", "yellow")
    if use.over_grant:
        yield Text("over its grant", "red")
    if use.uncontrolled:
        yield Text("uncontrolled", "red")
    if use.refused_allocations:
        yield Text(f"{use.refused_allocations:,} refused", "yellow")


def _silence(top: Top) -> str:
    if not top.unreachable:
        return ""
    nodes = some([silence.node for silence in top.unreachable])
    return f"no figures from {nodes}: {top.unreachable[0].reason}. See: gpushare doctor"
