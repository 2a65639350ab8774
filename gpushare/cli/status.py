"""``gpushare status``: who holds what, and what still fits."""

import argparse

from gpushare.cli import connection
from gpushare.cli.display import Screen, print_json
from gpushare.cli.status_view import show_status
from gpushare.inspect.status import read_status
from gpushare.kube.survey import read_survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="only these nodes, in full")
    connection.add_cluster_arguments(parser)
    connection.add_namespace_arguments(
        parser,
        "show what fits for this namespace, under its quotas and pools",
        every="show what fits before quotas and pools (the default)",
    )
    parser.add_argument(
        "-o", "--output", choices=["json", "wide"], help="wide shows every node of a large cluster"
    )


def main(args: argparse.Namespace) -> int:
    status = read_status(connection.with_cluster(args, read_survey), args.namespace, args.nodes)
    if args.output == "json":
        print_json(status)
    else:
        show_status(Screen(), status, in_full=args.output == "wide" or bool(args.nodes))
    return 0
