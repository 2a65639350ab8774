"""``gpushare explain``: why a pod waits, and what would let it run."""

import argparse

from rich.text import Text

from gpushare.cli import connection
from gpushare.cli.display import STATE_STYLES, Screen, print_json, table
from gpushare.inspect.explain import Explanation, read_explanation
from gpushare.model.wording import some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pod", type=_pod, metavar="POD", help="NAME or NAMESPACE/NAME")
    connection.add_cluster_arguments(parser)
    connection.add_namespace_arguments(parser)
    connection.add_output_argument(parser)


def main(args: argparse.Namespace) -> int:
    namespace, name = args.pod
    told = connection.with_cluster(
        args, lambda api: read_explanation(api, namespace or args.namespace or api.namespace, name)
    )
    if args.output:
        print_json(told)
    else:
        _show(Screen(), told)
    return 0


def _pod(text: str) -> tuple[str | None, str]:
    # kubectl get -o name prints pod/NAME.
    namespace, _, name = text.removeprefix("pod/").rpartition("/")
    return connection.object_name(namespace) if namespace else None, connection.object_name(name)


def _show(screen: Screen, told: Explanation) -> None:
    state = told.state, STATE_STYLES[told.state]
    name = f"{told.namespace}/{told.pod}", "bold"
    screen.show(Text.assemble(name, " ", state, f": {told.message}"))
    if told.asks:
        screen.show(Text(f"It asks for {told.asks}.", "dim"))
    if told.reasons:
        rows = [(some(reason.nodes, 2), reason.cause, reason.message) for reason in told.reasons]
        screen.show("", table(("NODES", "CAUSE", "WHY NOT"), rows))
    if told.remedies:
        screen.show("", Text("What would let it run:", "bold"))
        screen.show(table(("", ""), [("  -", remedy) for remedy in told.remedies]))
