"""``gpushare usage``: GPU-hours granted and used over a period."""

import argparse
import asyncio
import csv
import sys
import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from gpushare.cli import connection
from gpushare.cli.display import Screen, print_json, size, table, warn
from gpushare.inspect.usage import prometheus
from gpushare.inspect.usage.queries import LABELS, UNKNOWN_QUOTA
from gpushare.inspect.usage.read import read_usage
from gpushare.inspect.usage.report import UsageReport, UsageRow
from gpushare.kube.client import Client
from gpushare.model.errors import InvalidValueError
from gpushare.model.sizes import parse_duration
from gpushare.model.stored import json_name
from gpushare.model.wording import counted, inert

_MOST_DAYS = 400
_MOST_LISTED = 10
_FIGURES = ("granted_gpu_hours", "used_gpu_hours", "unmeasured_gpu_hours", "busy_gpu_hours")
_QUOTA_WORDS = {"": "(no quota)", UNKNOWN_QUOTA: "(unknown)"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_cluster_arguments(parser)
    parser.add_argument(
        "--since", metavar="TIME", default="30d", help="such as 12h (default: %(default)s)"
    )
    parser.add_argument("--by", choices=list(LABELS), default="quota", help="default: %(default)s")
    parser.add_argument(
        "--prometheus",
        metavar="URL",
        help="or NAMESPACE/SERVICE:PORT (default: the one that scrapes the agents)",
    )
    parser.add_argument("-o", "--output", choices=["csv", "json"], help="print that, not text")


def main(args: argparse.Namespace) -> int:
    seconds, now = parse_duration(args.since), time.time()
    if not 1 <= seconds <= _MOST_DAYS * 86400:
        raise InvalidValueError(f"--since must be between 1s and {_MOST_DAYS}d")

    async def from_url() -> UsageReport:
        async with prometheus.at_url(args.prometheus) as server:
            return await read_usage(server, args.by, now, seconds)

    async def from_cluster(api: Client) -> UsageReport:
        async with Client(api.credentials, prometheus.QUERY_SECONDS) as patient:
            if args.prometheus:
                server = prometheus.behind_service(patient, args.prometheus)
            else:
                server = await prometheus.find(patient, now)
            return await read_usage(server, args.by, now, seconds)

    if args.prometheus is not None and prometheus.is_url(args.prometheus):
        report = asyncio.run(from_url())
    else:
        report = connection.with_cluster(args, from_cluster)
    if args.output == "json":
        print_json(report)
    elif args.output == "csv":
        _print_csv(report)
    else:
        Screen().show(*_draw(report))
    for shortcoming in _shortcomings(report):
        warn(shortcoming)
    return 0


def _names(report: UsageReport, row: UsageRow) -> list[str]:
    if row.quota is not None:
        return [_QUOTA_WORDS.get(row.quota, row.quota)]
    return [getattr(row, label) for label in LABELS[report.by]]


def _print_csv(report: UsageReport) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*LABELS[report.by], *map(json_name, _FIGURES)])
    for row in report.rows:
        figures = (getattr(row, figure) for figure in _FIGURES)
        numbers = ("" if hours is None else f"{hours:.4f}" for hours in figures)
        writer.writerow([*map(_text_cell, _names(report, row)), *numbers])


def _text_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. Any target can set a label."""
    line = inert(" ".join(text.split())).replace(";", " ")
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def _draw(report: UsageReport) -> Iterator[RenderableType]:
    yield Text(f"GPU-hours from {report.start} to {report.end}, by {report.prometheus}", "bold")
    yield ""
    if not report.rows:
        yield "No pod held a GPU."
        return
    headings = [*map(str.upper, LABELS[report.by]), ">GRANTED", ">USED", ">", ">BUSY"]
    yield table(headings, ([*_names(report, row), *_figures(row)] for row in report.rows), wrap=0)
    if report.suggestions:
        yield ""
        yield Text("These could ask for less:", "bold")
        rows = (
            [s.namespace, s.workload, s.container]
            + [size(mib) for mib in (s.granted_mib, s.peak_mib, s.suggested_mib)]
            for s in report.suggestions[:_MOST_LISTED]
        )
        yield table(["NAMESPACE", "WORKLOAD", "CONTAINER", ">GRANTED", ">PEAK", ">TRY"], rows, 1)
        if (more := len(report.suggestions) - _MOST_LISTED) > 0:
            yield f"and {more:,} more, which -o json lists"


def _figures(row: UsageRow) -> list[str]:
    granted, used, busy = (
        "unknown" if hours is None else f"{hours:,.2f}"
        for hours in (row.granted_gpu_hours, row.used_gpu_hours, row.busy_gpu_hours)
    )
    measured = row.granted_gpu_hours - row.unmeasured_gpu_hours
    if row.used_gpu_hours is None or measured <= 0:
        return [granted, used, "", busy]
    return [granted, used, f"{row.used_gpu_hours / measured:.0%}", busy]


def _shortcomings(report: UsageReport) -> Iterator[str]:
    for gap in report.gaps[:_MOST_LISTED]:
        if gap.silent_nodes is None:
            missing = "Prometheus has nothing from any agent"
        else:
            missing = f"up to {counted(gap.silent_nodes, 'node')} with GPU pods did not report"
        yield f"the figures are too low: from {gap.start} to {gap.end}, {missing}"
    if (more := len(report.gaps) - _MOST_LISTED) > 0:
        yield f"-o json lists {counted(more, 'more gap')}"
    if hours := report.hours_of_unknown_quota:
        yield f"the quota of {hours:,.2f} GPU-hours is unknown: the scheduler was not scraped then"
    if (hours := sum(row.unmeasured_gpu_hours for row in report.rows)) >= 0.01:
        yield f"the driver did not say what was used of {hours:,.2f} granted GPU-hours"
