"""Finds the command and runs it.

Each command is a module of this package with ``add_arguments(parser)`` and ``main(args) -> int``.
Only the one that was named is imported, so help is quick and each role loads only what it uses.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from gpushare import __version__
from gpushare.model.errors import GpushareError

COMMANDS = {
    "run": "run a local command under a GPU memory limit",
    "check": "show what manifests ask for, or why they would be refused",
    "probe": "show the GPUs or RDMA NICs that this machine would advertise",
    "simulate": "replay a trace through the placement code",
    "sandbox": "run a real local cluster with simulated GPUs",
    "agent": "cluster role: the device plugin on each node",
    "scheduler": "cluster role: the webhooks and scheduler extenders",
    "inject": "cluster role: the init container that installs the hook",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="gpushare", description="Share GPUs and RDMA NICs between Kubernetes pods."
    )
    parser.add_argument("--version", action="version", version=f"gpushare {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"gpushare.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    args = parser.parse_args(arguments)
    try:
        return int(args.main(args))
    except GpushareError as error:
        print(f"gpushare: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
