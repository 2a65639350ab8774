"""Asks Prometheus about one stretch of the period after another, and adds up."""

import asyncio
from collections import defaultdict

from gpushare.inspect.usage import queries, report
from gpushare.inspect.usage.prometheus import Prometheus
from gpushare.inspect.usage.queries import Grouping
from gpushare.inspect.usage.report import Key, UsageReport
from gpushare.model.errors import GpushareError


async def read_usage(server: Prometheus, by: Grouping, now: float, seconds: float) -> UsageReport:
    if await server.query(queries.RELABELLED, now):
        raise GpushareError(
            f"{server.name} replaces the workloads' names with the agents': "
            "set `honor_labels: true` where it scrapes them"
        )
    stretches, labels = report.stretches(now, seconds), queries.LABELS[by]
    hours: dict[str, dict[Key, float]] = {figure: defaultdict(float) for figure in queries.FIGURES}
    watched: dict[Key, float] = defaultdict(float)
    peaks: dict[Key, float] = {}
    grants: dict[Key, float] = {}
    silent: list[tuple[int, float]] = []
    for stretch in stretches:
        answers = await asyncio.gather(
            *(
                server.query(queries.gpu_hours(figure, by, stretch), stretch.moment, labels)
                for figure in hours
            )
        )
        new_watched, new_peaks, new_grants = await asyncio.gather(
            *(
                server.query(query(stretch), stretch.moment, queries.WORKLOAD_LABELS)
                for query in (queries.watched_seconds, queries.peak_bytes, queries.last_grant_bytes)
            )
        )
        totals = [*hours.values(), watched]
        for total, answer in zip(totals, [*answers, new_watched], strict=True):
            for key, value in answer.items():
                total[key] += value
        peaks |= {key: max(peak, peaks.get(key, 0)) for key, peak in new_peaks.items()}
        grants |= new_grants
        silent += await server.steps(queries.SILENT_NODES, stretch)
    if sum(nodes < 0 for _, nodes in silent) == sum(stretch.steps for stretch in stretches):
        raise GpushareError(
            f"{server.name} has nothing from gpushare's agents in that period. "
            "With the Prometheus Operator, the chart's value monitoring.podMonitor scrapes them"
        )
    first, last = stretches[0], stretches[-1]
    return UsageReport(
        server.name,
        report.timestamp(first.end - first.seconds),
        report.timestamp(last.end),
        by,
        report.usage_rows(by, hours),
        report.gaps(silent, last.step),
        report.smaller_sizes(grants, peaks, watched),
    )
