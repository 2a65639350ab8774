"""Finds the command and runs it.

Each command is a module of this package with ``add_arguments(parser)`` and ``main(args) -> int``.
Only the one that was named is imported, so help is quick and each role loads only what it uses.
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Sequence

from gpushare import __version__
from gpushare.model.errors import GpushareError
from gpushare.model.wording import inert

COMMANDS = {
    "status": "show who holds each GPU and NIC, and what still fits",
    "top": "show how much of its grant each container uses",
    "usage": "show the GPU-hours that each team was granted and used",
    "explain": "say why a pod waits, and what would let it run",
    "resize": "give a running container more GPU memory",
    "dashboard": "serve a live page of GPUs, teams and the queue",
    "doctor": "check an install, and name the fix for each fault",
    "cordon": "take one GPU out of service",
    "uncordon": "put a cordoned GPU back in service",
    "clusters": "show the free GPU memory and RDMA of each cluster",
    "specs": "list the named sizes that clusters offer",
    "images": "list the named images that clusters offer",
    "submit": "run a job in the cluster where it fits best",
    "jobs": "list submitted jobs and their states",
    "logs": "print a job's output",
    "cancel": "stop a job",
    "run": "run a local command under a GPU memory limit",
    "verify": "check that a memory limit holds on this machine's GPU",
    "check": "show what manifests ask for, or why they would be refused",
    "probe": "show the GPUs or RDMA NICs that this machine would advertise",
    "simulate": "replay a trace through the placement code",
    "sandbox": "run a real local cluster with simulated GPUs",
    "completion": "print the script for shell completion",
    "agent": "cluster role: the device plugin on each node",
    "scheduler": "cluster role: the webhooks and scheduler extenders",
    "inject": "cluster role: the init container that installs the hook",
}
_LINUX_ONLY = {"run", "verify", "probe", "sandbox", "agent", "scheduler", "inject"}
# As with kubectl, these may come before the command.
_GLOBAL_FLAGS = ("-n", "--namespace", "--context", "--cluster", "--kubeconfig", "-o", "--output")
_GLOBAL_SWITCHES = ("-A", "--all-namespaces")


def main(argv: Sequence[str] | None = None) -> int:
    # Deadlines count from here, so that they cover the imports.
    started = time.monotonic()
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(_parser(os.environ.get("COMP_LINE", "").split()[1:]))
    arguments = _command_first(sys.argv[1:] if argv is None else argv)
    try:
        if arguments and arguments[0] in _LINUX_ONLY and sys.platform != "linux":
            raise GpushareError(f"{arguments[0]} needs Linux")
        args = _parser(arguments).parse_args(arguments, argparse.Namespace(started=started))
        status = int(args.main(args))
        sys.stdout.flush()
        return status
    except GpushareError as error:
        print(inert(f"gpushare: {error}"), file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(
            f'gpushare: this needs the Python module "{error.name}", which is not installed. '
            "The container image has only what pods use; `pip install` gpushare for the rest",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _command_first(arguments: Sequence[str]) -> list[str]:
    place = 0
    while place < len(arguments):
        word = arguments[place]
        has_value = word.partition("=")[0] in _GLOBAL_FLAGS or word[:2] in _GLOBAL_FLAGS
        if word in _GLOBAL_FLAGS:
            place += 2
        elif has_value or word in _GLOBAL_SWITCHES:
            place += 1
        else:
            return [word, *arguments[:place], *arguments[place + 1 :]]
    return []


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpushare",
        description="Share GPUs and RDMA NICs between Kubernetes pods.",
        epilog="-n, -A, -o, --context and --kubeconfig may also come before the command.",
    )
    parser.add_argument("--version", action="version", version=f"gpushare {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in arguments[:1] and (name not in _LINUX_ONLY or sys.platform == "linux"):
            module = importlib.import_module(f"gpushare.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    return parser
