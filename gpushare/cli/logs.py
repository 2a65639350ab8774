"""``gpushare logs``: a job's output, wherever it runs."""

import argparse
import sys

from gpushare.cli import connection, fleet_options
from gpushare.cli.display import warn
from gpushare.fleet.jobs import locate
from gpushare.fleet.logs import follow_logs, print_logs
from gpushare.kube.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fleet_options.add_job_arguments(parser)
    parser.add_argument(
        "-f", "--follow", action="store_true", help="wait for it to start, and follow it to its end"
    )


def main(args: argparse.Namespace) -> int:
    cluster, namespace = locate(fleet_options.fleet_of(args), args.namespace, args.job)

    async def copy(api: Client) -> None:
        if args.follow:
            await follow_logs(api, namespace, args.job, _write, warn)
        else:
            await print_logs(api, namespace, args.job, _write)

    connection.with_cluster(args, copy, cluster)
    return 0


def _write(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
