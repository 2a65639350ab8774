"""Fills the cache with all that a sandbox needs, without starting one. Internal: `make images`."""

import sys

from gpushare.model.errors import GpushareError
from gpushare.sandbox import cluster

try:
    cluster.prepare()
except GpushareError as error:
    sys.exit(f"gpushare: {error}")
