"""``gpushare agent``. Its arguments are internal: the chart sets them."""

import argparse
import logging
import os

import uvloop

from gpushare.agent.main import serve
from gpushare.agent.settings import AgentSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--node", required=True, help="internal: the name of this node")
    parser.add_argument("--settings", default="{}", help="internal: JSON from the chart")


def main(args: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = AgentSettings.from_json(args.settings)
    uvloop.new_event_loop().run_until_complete(serve(args.node, settings))
    # An ordinary exit waits for every thread, and one may be stuck in a driver.
    os._exit(0)
