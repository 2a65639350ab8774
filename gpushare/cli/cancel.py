"""``gpushare cancel``: stops a job, wherever it runs."""

import argparse

from gpushare.cli import connection, fleet_options
from gpushare.fleet.jobs import cancel, locate
from gpushare.fleet.overview import forget_overview

add_arguments = fleet_options.add_job_arguments


def main(args: argparse.Namespace) -> int:
    cluster, namespace = locate(fleet_options.fleet_of(args), args.namespace, args.job)
    ended = connection.with_cluster(args, lambda api: cancel(api, namespace, args.job), cluster)
    forget_overview()
    print(f"{args.job} has already {ended}" if ended else f"Stopped {args.job} in {cluster}")
    return 0
