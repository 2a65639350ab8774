"""Calls NVIDIA's libraries by the signatures in `api.py`. This runs in a worker."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from gpushare.verify.api import TYPES, Constant, parameters_of
from gpushare.verify.errors import DriverError, UnavailableError

_looked_up: dict[str, Any] = {}


def call(name: str, arguments: Sequence[Any]) -> Any:
    """Returns the function's one output, or a tuple of them."""
    given, passed, outputs = iter(arguments), [], []
    for direction, c_type in parameters_of(name):
        value = _to_c(direction, c_type, None if direction == "out" else next(given))
        passed.append(ctypes.byref(value) if direction else value)
        if direction in ("out", "inout", "array"):
            outputs.append(value)
    if code := _function(name)(*passed):
        error = DriverError(name, code, _error_name(name, code))
        unsupported = (
            Constant.NVML_ERROR_NOT_SUPPORTED
            if name.startswith("nvml")
            else Constant.CUDA_ERROR_NOT_SUPPORTED
        )
        raise UnavailableError(str(error)) if code == unsupported else error
    values = tuple(map(_from_c, outputs))
    return values[0] if len(values) == 1 else values


def _to_c(direction: str, c_type: str, value: Any) -> Any:
    if c_type.startswith("const "):
        return ctypes.c_char_p(value)
    if c_type == "void**":  # a kernel's parameters, each of 64 bits
        cells = [ctypes.pointer(ctypes.c_uint64(number)) for number in value]
        return (ctypes.POINTER(ctypes.c_uint64) * len(cells))(*cells) if cells else None
    if direction == "out":
        return TYPES[c_type]()
    if direction == "array":
        return (TYPES[c_type] * value)()
    return value if isinstance(value, TYPES[c_type]) else TYPES[c_type](value)


def _from_c(value: Any) -> Any:
    if hasattr(value, "value"):
        return value.value
    return list(map(_from_c, value[:])) if isinstance(value, ctypes.Array) else value


@functools.cache
def _load(file: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(file)
    except OSError as error:
        raise UnavailableError(str(error)) from None


def _function(name: str) -> Any:
    library = _load("libnvidia-ml.so.1" if name.startswith("nvml") else "libcuda.so.1")
    try:
        return _looked_up.get(name) or getattr(library, name)
    except AttributeError:
        raise UnavailableError(f"the driver has no {name}") from None


def _error_name(function: str, code: int) -> str:
    if function.startswith("nvml"):
        describe = _function("nvmlErrorString")
        describe.restype = ctypes.c_char_p
        return str(describe(code).decode())
    text = ctypes.c_char_p()
    _function("cuGetErrorName")(code, ctypes.byref(text))
    return (text.value or b"unknown").decode()


def look_up(name: str, flags: int) -> None:
    """From now on, reach a function as the CUDA runtime does."""
    address = call("cuGetProcAddress", [name.removesuffix("_v2").encode(), 11030, flags])
    if not address:
        raise UnavailableError(f"cuGetProcAddress does not know {name}")
    _looked_up[name] = ctypes.CFUNCTYPE(ctypes.c_int)(address)
