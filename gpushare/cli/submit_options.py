"""The flags of ``gpushare submit``, and the order that they make."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from gpushare.cli.connection import object_name
from gpushare.fleet.code import MOST_PACKED_MIB, pack_code
from gpushare.fleet.manifests import CODE_DIR, Order, new_name
from gpushare.model.catalogue import Sizing, check_ram
from gpushare.model.errors import InvalidValueError
from gpushare.model.job import JobRules
from gpushare.model.sizes import parse_duration
from gpushare.model.stored import json_name

_SIZES = {
    "gpu_memory": ("SIZE", "on each GPU: 4Gi, or a share such as 50%%"),
    "gpu_count": ("N", "GPUs for each worker; alone, it asks for whole GPUs"),
    "gpu_model": ("MODELS", "such as A100,H100"),
    "rdma_bandwidth": ("RATE", "such as 100Gbps"),
    "accelerator": ("RESOURCE=N", "another vendor's whole devices: huawei.com/Ascend910=2"),
    "cpu": ("N", "such as 4 or 500m"),
    "memory": ("SIZE", "RAM, such as 16Gi"),
}
_MOST_WORKERS = 10_000
_MOST_RETRIES = 100
# A worker's host name adds its rank to this, and a pod's name five letters more.
_LONGEST_NAME = 52


def add_order_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image", required=True, help="an image, or a name from gpushare images")
    add("--name", type=_name, help="default: the image's, with a random ending")
    add("--spec", metavar="NAME", help="a size from gpushare specs")
    sizes = parser.add_argument_group("each worker's size, instead of --spec")
    for field, (metavar, text) in _SIZES.items():
        sizes.add_argument(_flag(field), metavar=metavar, help=text)
    for flag, parse, metavar, text in (
        ("--env", _pair, "K=V", "an environment variable"),
        ("--secret", object_name, "NAME", "makes each key of this Secret a variable"),
        ("--param", _pair, "K=V", "adds the argument --K=V"),
        ("--volume", _volume, "PVC:PATH", "mounts a PersistentVolumeClaim"),
    ):
        text += "; may be repeated"
        add(flag, type=parse, action="append", default=[], metavar=metavar, help=text)
    text = f"a local folder to put at {CODE_DIR}; at most {MOST_PACKED_MIB}Mi when compressed"
    add("--code", type=Path, metavar="DIR", help=text)
    add("--workdir", type=_absolute, metavar="DIR", help="default: the code's, else the image's")
    add("--shm-size", type=_ram, metavar="SIZE", help="of /dev/shm, such as 8Gi")
    add(
        "--workers",
        type=_number(1, _MOST_WORKERS),
        default=1,
        metavar="N",
        help="pods that work together",
    )
    add("--queue", type=object_name, help="a Volcano queue, which then places the workers")
    add("--timeout", type=_duration, metavar="D", help="the longest that it may run: 90m, 1h30m")
    add("--priority", type=object_name, metavar="CLASS", help="a PriorityClass")
    text = "how often a worker that fails is run again (default: never)"
    add("--retries", type=_number(0, _MOST_RETRIES), default=0, metavar="N", help=text)
    add("--requeue", action="store_true", help="wait and run again if preempted or drained")
    add("--port", type=_number(1, 65535), metavar="N", help="for inference: adds a Service")
    add("command", nargs="*", metavar="CMD", help="after --; default: the image's entry point")


def read_order(args: argparse.Namespace) -> Order:
    """Raises InvalidValueError for flags that do not go together."""
    sizes = {field: value for field in _SIZES if (value := getattr(args, field)) is not None}
    if args.spec and sizes:
        raise InvalidValueError(f"give either --spec or {_flag(next(iter(sizes)))}, not both")
    if not args.spec and not sizes.keys() - {"gpu_model", "cpu", "memory"}:
        raise InvalidValueError(
            "give --spec, --gpu-memory, --gpu-count, --rdma-bandwidth or --accelerator"
        )
    for field in ("timeout", "retries", "requeue"):
        if getattr(args, field) and args.purpose == "inference":
            raise InvalidValueError(
                f"--for inference runs until it is cancelled: remove {_flag(field)}"
            )
    if args.port and args.purpose != "inference":
        raise InvalidValueError("--port is for a server or a notebook: add --for inference")
    if args.code and CODE_DIR in (path.rstrip("/") for _, path in args.volume):
        raise InvalidValueError(f"--code goes to {CODE_DIR}: mount the --volume elsewhere")
    return Order(
        name=args.name or new_name(args.image),
        image=args.image,
        size=args.spec or _sizing(sizes),
        purpose=args.purpose or "train",
        command=args.command,
        env=dict(args.env),
        params=args.param,
        volumes=args.volume,
        workdir=args.workdir,
        shm_size=args.shm_size,
        workers=args.workers,
        queue=args.queue,
        timeout_seconds=args.timeout,
        priority=args.priority,
        rules=JobRules(args.retries, args.requeue),
        secrets=args.secret,
        port=args.port,
        code=pack_code(args.code.expanduser()) if args.code else b"",
    )


def _sizing(sizes: dict[str, str]) -> Sizing:
    try:
        return Sizing.model_validate({json_name(field): value for field, value in sizes.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        flags = "".join(f"{_flag(f)}: " for f in sizes if json_name(f) in fault["loc"])
        raise InvalidValueError(flags + fault["msg"].removeprefix("Value error, ")) from None


def _flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[^-\s]\S*", key):
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE, such as lr=0.1')
    return key, value


def _volume(text: str) -> tuple[str, str]:
    if text.count(":") != 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not PVC:PATH, such as datasets:/data')
    claim, _, path = text.partition(":")
    return object_name(claim), _absolute(path)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise argparse.ArgumentTypeError(f'"{path}" is not an absolute path, such as /data')
    return path


def _ram(text: str) -> str:
    try:
        check_ram(text)
    except InvalidValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f'"{text}" is not a number from {least} to {most}')
        return int(text)

    return parse


def _name(text: str) -> str:
    """It names a Service too."""
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", text) or len(text) > _LONGEST_NAME:
        raise argparse.ArgumentTypeError(
            f'"{text}" cannot name a job: start with a letter, and use at most {_LONGEST_NAME} '
            "lower-case letters, digits and hyphens"
        )
    return text


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except InvalidValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
