"""Versioned JSON in annotations.

Unknown fields are ignored, so a later release may add some during a rolling upgrade. A change of
meaning needs a new version, which this release then refuses rather than misreads.
"""

from typing import Any, Generic, TypeVar

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from gpushare.model.errors import UnreadableError

T = TypeVar("T")


def json_name(field: str) -> str:
    return to_camel(field).replace("Mib", "MiB")


STORED = ConfigDict(alias_generator=json_name, extra="ignore", allow_inf_nan=False)


def describe_faults(error: ValidationError) -> str:
    return "; ".join(
        ": ".join(
            filter(
                None, (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
            )
        )
        for fault in error.errors()[:5]
    )


class Format(Generic[T]):
    def __init__(self, name: str, shape: type[T], version: int = 1) -> None:
        self._name = name
        self._adapter = TypeAdapter(shape)
        self._version = version

    def dump(self, value: T) -> str:
        fields = self._adapter.dump_python(value, by_alias=True, exclude_none=True)
        return orjson.dumps({"version": self._version, **fields}).decode()

    def load(self, text: str) -> T:
        try:
            fields: Any = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise UnreadableError(f"the {self._name} is not JSON: {error}") from None
        version = fields.get("version") if isinstance(fields, dict) else None
        if version != self._version:
            raise UnreadableError(
                f"the {self._name} has version {version!r:.20}, "
                f"and this release reads version {self._version}"
            )
        try:
            return self._adapter.validate_python(fields)
        except ValidationError as error:
            raise UnreadableError(
                f"the {self._name} is damaged: {describe_faults(error)}"
            ) from None
