"""``gpushare dashboard``: a live, read-only page, served from this machine."""

import argparse
import logging
import os
import socket
import sys
from contextlib import nullcontext

from aiohttp import web

from gpushare.cli import connection
from gpushare.dashboard import access
from gpushare.dashboard.launch import opened_in_browser
from gpushare.dashboard.server import DashboardServer
from gpushare.kube.kubeconfig import kubeconfig_files, list_contexts, read_context
from gpushare.model.errors import GpushareError

# The same for everyone, so that a colleague's link opens in one's own dashboard.
USUAL_PORT = 9480


def add_arguments(parser: argparse.ArgumentParser) -> None:
    connection.add_cluster_arguments(parser)
    text = f"default: {USUAL_PORT}, or a free one if that is taken; 0 is any free one"
    parser.add_argument("--port", type=_port, metavar="N", help=text)
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def main(args: argparse.Namespace) -> int:
    # What the watches would log is on the page.
    logging.basicConfig(format="gpushare: %(message)s", level=logging.ERROR)
    contexts, first = _contexts(args.kubeconfig, args.context)
    with _listen(args.port) as listener:
        port, key = listener.getsockname()[1], access.new_key()
        address = access.address(port, key)
        print(address, flush=True)
        print(
            "This address has your key: keep it to yourself. Links in the page have none.\n"
            "Ctrl-C ends the dashboard.",
            file=sys.stderr,
        )
        with nullcontext() if args.no_browser else opened_in_browser(address):
            app = DashboardServer(args.kubeconfig, contexts, first).application(port, key)
            web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)
    return 0


def _contexts(kubeconfig: str | None, context: str | None) -> tuple[list[str], str | None]:
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    if in_pod and not (kubeconfig or context or kubeconfig_files(None)):
        return [], None
    # It fails as every other command does.
    read_context(kubeconfig, context)
    contexts, current = list_contexts(kubeconfig)
    return sorted(contexts), context or current


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((access.HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        why = str(error.strerror).partition(" (")[0].lower()
        raise GpushareError(f"cannot listen on port {port}: {why}. Try another --port") from None


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 1 << 16):
        raise argparse.ArgumentTypeError(f'"{text}" is not a port: use 0 to 65535')
    return int(text)
