"""``gpushare jobs``: what was submitted, in all clusters."""

import argparse
from dataclasses import replace
from datetime import UTC, datetime

from rich.text import Text

from gpushare.cli import connection, fleet_options
from gpushare.cli.display import STATE_STYLES, Cell, Screen, age, print_json, table
from gpushare.fleet.jobs import JobRow, describe, read_workloads
from gpushare.kube.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_cluster_arguments(parser, many=True)
    connection.add_namespace_arguments(parser, every="all namespaces")
    connection.add_output_argument(parser)


def main(args: argparse.Namespace) -> int:
    async def query(api: Client) -> list[JobRow]:
        namespace = None if args.all_namespaces else args.namespace or api.namespace
        return await describe(api, await read_workloads(api, namespace))

    found = fleet_options.answered(fleet_options.fleet_of(args).ask(query))
    jobs = [replace(job, cluster=cluster) for cluster, rows in found.items() for job in rows]
    jobs.sort(key=lambda job: job.created)
    if args.output:
        print_json(jobs)
    elif not jobs:
        Screen().show(
            "No jobs here. Start one with gpushare submit, or look further with -n or -A."
        )
    else:
        headings = "NAME", "CLUSTER", "NAMESPACE", ">WORKERS", ">AGE", "STATE", ""
        Screen().show(table(headings, map(_row, jobs)))
    return 0


def _row(job: JobRow) -> list[Cell]:
    since = age((datetime.now(UTC) - datetime.fromisoformat(job.created)).total_seconds())
    state = Text(job.state, STATE_STYLES[job.state])
    return [job.name, job.cluster, job.namespace, str(job.workers), since, state, job.reason or ""]
