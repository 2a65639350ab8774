"""The named sizes and images that an operator offers, from the chart's value ``catalogue``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator, with_config

from gpushare.model import names
from gpushare.model.errors import InvalidValueError
from gpushare.model.quantity import parse_quantity
from gpushare.model.selector import Spec
from gpushare.model.sizes import MIB, parse_bandwidth, parse_gpu_memory
from gpushare.model.stored import STORED, Format

Purpose = Literal["train", "inference"]
PURPOSES: tuple[Purpose, ...] = ("train", "inference")


def _checked(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _cpu(text: str) -> None:
    if parse_quantity(text) <= 0:
        raise InvalidValueError(f'"{text}" is no CPU: write 4 or 500m')


def check_ram(text: str) -> None:
    """Kubernetes would read 16 as bytes, and 512m as half of one."""
    try:
        enough = parse_quantity(text) >= MIB
    except InvalidValueError:
        enough = False
    if not enough:
        raise InvalidValueError(f'"{text}" is not an amount of RAM: write 16Gi or 512Mi')


class Sizing(Spec):
    """What each worker asks for, spelt as in a pod."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    gpu_memory: Annotated[str, _checked(parse_gpu_memory)] | None = None
    gpu_count: Annotated[int, Field(ge=1, le=1024)] | None = None
    gpu_model: str | None = None
    rdma_bandwidth: Annotated[str, _checked(parse_bandwidth)] | None = None
    cpu: Annotated[str, _checked(_cpu)] | None = None
    memory: Annotated[str, _checked(check_ram)] | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not (self.gpu_memory or self.gpu_count or self.rdma_bandwidth):
            raise ValueError("it asks for no GPU memory, GPU count or RDMA bandwidth")
        return self

    def annotations(self) -> dict[str, str]:
        asked = {
            "gpu-memory": self.gpu_memory,
            "gpu-count": self.gpu_count,
            "gpu-model": self.gpu_model,
            "rdma-bandwidth": self.rdma_bandwidth,
        }
        return {f"{names.DOMAIN}/{key}": str(value) for key, value in asked.items() if value}


class Entry(Spec):
    name: str = Field(min_length=1)
    purposes: tuple[Purpose, ...] = Field(PURPOSES, alias="for", min_length=1)
    description: str = ""


class NamedSize(Sizing, Entry):
    pass


class NamedImage(Entry):
    image: str = Field(min_length=1)


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Catalogue:
    specs: tuple[NamedSize, ...] = ()
    images: tuple[NamedImage, ...] = ()

    def __post_init__(self) -> None:
        _refuse_twins(self.specs)
        _refuse_twins(self.images)

    @staticmethod
    def from_json(text: str) -> "Catalogue":
        return _FORMAT.load(text)


def _refuse_twins(entries: Sequence[Entry]) -> None:
    known = [entry.name for entry in entries]
    for name in known:
        if known.count(name) > 1:
            raise ValueError(f'"{name}" is listed twice')


_FORMAT = Format("catalogue", Catalogue)
