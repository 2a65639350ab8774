"""``gpushare check``: what manifests ask for, or why they would be refused."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from rich.console import Console
from rich.table import Table

from gpushare.admission.check.files import MOST_BYTES, read_documents
from gpushare.admission.check.objects import Checked, check_document
from gpushare.admission.settings import AdmissionSettings
from gpushare.model import names
from gpushare.model.cards.compute import ComputeRequest
from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import (
    DEFAULT_CONTEXT_OVERHEAD_MIB,
    assumed_overhead,
    format_bandwidth,
    format_size,
    parse_gpu_memory,
)
from gpushare.model.wording import inert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="YAML or JSON; - is standard input"
    )
    parser.add_argument("-o", "--output", choices=["json"], help="print JSON instead of a table")
    parser.add_argument(
        "--context-overhead",
        metavar="SIZE",
        type=_size,
        default=DEFAULT_CONTEXT_OVERHEAD_MIB,
        help="the cluster's contextOverhead (default: auto)",
    )
    parser.add_argument(
        "--namespace-default",
        metavar="VALUE",
        type=_namespace_default,
        help=f"as if the namespace had the label {names.NVIDIA_GPU_MEANS}: whole, 4Gi or 0.5",
    )
    parser.add_argument(
        "--compute",
        action="store_true",
        help="as if the cluster had compute.enabled, which translates other tools' compute shares",
    )


def main(args: argparse.Namespace) -> int:
    # Whether the cluster has Volcano support and translation on cannot be known here.
    settings = AdmissionSettings.model_validate(
        {
            "contextOverhead": format_size(args.context_overhead),
            "volcano": True,
            "translate": True,
            "compute": args.compute,
            "namespaceDefault": args.namespace_default,
        }
    )
    asking: list[tuple[Checked, ContainerRequest]] = []
    notes: list[str] = []
    refused = mentioned = False
    for file in args.files:
        source = "standard input" if file == "-" else file
        try:
            for checked in _check_file(file, settings):
                for fault in checked.findings.faults:
                    _complain(f"error: {source}: {checked}: {fault}")
                    refused = True
                for warning in checked.findings.warnings:
                    _complain(f"warning: {source}: {checked}: {warning}")
                notes += [f"note: {checked}: {note}" for note in checked.findings.notes]
                mentioned |= checked.mentions_gpus
                asking += [(checked, request) for request in checked.requests]
        except GpushareError as error:
            _complain(f"error: {source}: {error}")
            refused = True
    if args.output == "json":
        print(json.dumps([_as_json(*row) for row in asking], indent=2))
    elif asking:
        _print_table(asking)
    elif mentioned and not refused:
        print("GPUs or RDMA are mentioned here, but no request to gpushare was found.")
    elif not refused:
        print("Nothing here asks for a GPU or RDMA.")
    for note in notes:
        print(inert(note), file=sys.stderr if args.output else sys.stdout)
    return int(refused)


def _complain(line: str) -> None:
    print(inert(line), file=sys.stderr)


def _namespace_default(text: str) -> str:
    try:
        if text != "whole":
            parse_gpu_memory(text)
    except InvalidValueError as error:
        raise argparse.ArgumentTypeError(f"{error}. For whole GPUs, write whole") from None
    return text


def _size(text: str) -> int:
    try:
        return assumed_overhead(text)
    except InvalidValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _check_file(file: str, settings: AdmissionSettings) -> Iterator[Checked]:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise GpushareError(f"cannot be read: {error.strerror}") from None
    empty = True
    for number, document in enumerate(read_documents(content), start=1):
        if document is not None:
            empty = False
            yield from check_document(document, f"document {number}", settings)
    if empty:
        _complain(f"warning: {'standard input' if file == '-' else file}: it is empty")


def _as_json(checked: Checked, request: ContainerRequest) -> dict[str, object]:
    percent, compute = request.gpu_percent, request.compute or ComputeRequest()
    return {
        "kind": checked.kind,
        "name": checked.name,
        "container": request.name,
        "gpuCount": request.gpu_count or None,
        "gpuMemoryMiB": request.gpu_memory_mib,
        "gpuPercent": int(percent) if percent and percent.is_integer() else percent,
        "rdmaGbps": request.rdma_gbps or None,
        "computePercent": compute.percent,
        "computeLimitPercent": compute.limit_percent,
        "computeClass": compute.compute_class,
    }


def _print_table(asking: list[tuple[Checked, ContainerRequest]]) -> None:
    headings = ("OBJECT", "CONTAINER", "GPUS", "MEMORY ON EACH", "MODELS", "RDMA")
    table = Table(*headings, box=None, pad_edge=False)
    with_compute = any(request.compute for _, request in asking)
    if with_compute:
        table.add_column("COMPUTE")
    for checked, request in asking:
        cells = [
            inert(str(checked)),
            inert(request.name),
            str(request.gpu_count or "-"),
            _memory(request),
            inert(",".join(request.gpu_models + request.gpu_uuids)) or "-",
            format_bandwidth(request.rdma_gbps) if request.rdma_gbps else "-",
        ]
        if with_compute:
            cells.append(str(request.compute or "-"))
        table.add_row(*cells)
    # Wide enough that no name is ever cut short.
    Console(width=10_000, markup=False, emoji=False).print(table)


def _memory(request: ContainerRequest) -> str:
    if request.gpu_percent:
        return f"{request.gpu_percent:g}%" if request.hooked else "whole"
    return format_size(request.gpu_memory_mib) if request.gpu_memory_mib else "-"
