"""``gpushare resize``: gives a running container more GPU memory."""

import argparse

from gpushare.cli import connection
from gpushare.cli.display import Screen, warn
from gpushare.inspect.resize import resize
from gpushare.model.resize.ask import describe_size
from gpushare.model.sizes import parse_gpu_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pod", type=connection.object_name, metavar="POD")
    parser.add_argument(
        "--gpu-memory",
        required=True,
        metavar="SIZE",
        help="the new size on each of its GPUs, such as 8Gi or 50%%",
    )
    parser.add_argument(
        "-c", "--container", metavar="NAME", help="needed if several containers have GPUs"
    )
    connection.add_namespace_arguments(parser)
    connection.add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    parse_gpu_memory(args.gpu_memory)
    done = connection.with_cluster(
        args,
        lambda api: resize(
            api, args.namespace or api.namespace, args.pod, args.container, args.gpu_memory
        ),
    )
    screen = Screen()
    if done.after == done.before:
        screen.show(f"{args.pod}: {describe_size(done.after)} already")
        if not done.confirmed:
            warn("no event says that its node has applied this size: run gpushare doctor")
        return 0
    screen.show(f"{args.pod}: {describe_size(done.after)}")
    if not done.confirmed:
        screen.show(
            "Its node applies that within seconds. You may not read the event that says so."
        )
    if done.has_controller:
        screen.show("A pod that replaces this one starts with its template's size.")
    return 0
