"""``gpushare agent``. Its arguments are internal: the chart sets them."""

import argparse
import logging

import uvloop

from gpushare.agent.main import serve
from gpushare.agent.settings import AgentSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--node", required=True, help="internal: the name of this node")
    parser.add_argument("--settings", default="{}", help="internal: JSON from the chart")


def main(args: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(args.node, AgentSettings.from_json(args.settings)))
    return 0
