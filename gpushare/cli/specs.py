"""``gpushare specs``: the named sizes that clusters offer."""

import argparse

from gpushare.cli.catalogue_view import add_catalogue_arguments, list_catalogue

_COLUMNS = {
    ">GPU MEMORY": "gpu_memory",
    ">GPUS": "gpu_count",
    "MODEL": "gpu_model",
    ">RDMA": "rdma_bandwidth",
    ">CPU": "cpu",
    ">RAM": "memory",
}

add_arguments = add_catalogue_arguments


def main(args: argparse.Namespace) -> int:
    return list_catalogue(args, "specs", _COLUMNS)
