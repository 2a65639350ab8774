import argparse
import logging
from pathlib import Path

import uvloop

from gpushare.scheduler.server import serve
from gpushare.scheduler.settings import read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, required=True, metavar="FILE", help="internal: the chart writes it"
    )


def main(args: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(read_settings(args.config)))
    return 0
