"""GPU memory and RDMA bandwidth as people type them. What is ambiguous is refused."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

from gpushare.model.errors import InvalidValueError

MIB = 1 << 20
AUTO = "auto"
# With `auto`, what a context is taken to need wherever its card is not known.
DEFAULT_CONTEXT_OVERHEAD_MIB = math.ceil(500_000_000 / MIB)

SIZE_FORMS = "4Gi, 1500Mi, 8GB or 4096 (MiB)"
MEMORY_FORMS = f"{SIZE_FORMS}, or a share of a GPU such as 50% or 0.5"
BANDWIDTH_FORMS = "100Gbps, 12.5GB/s or 100 (Gb/s)"

# A bare number is MiB inside this range and bytes from _BARE_BYTES up. Below the range it is
# likelier a card's size in Gi, and between the two it could be KiB.
_BARE_MIB = range(300, MIB)
_BARE_BYTES = 64 * MIB
_MOST_MIB = 1 << 40
_MOST_GBPS = 10_000_000

_AMOUNT = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*([A-Za-z/%]*)", re.ASCII)
_BYTE_UNITS = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_RATE_UNIT = re.compile(r"([mgt])(|b|bits?|bytes?)(ps|/s|/sec)?", re.IGNORECASE)
_GIGA_PER = {"m": Fraction(1, 1000), "g": Fraction(1), "t": Fraction(1000)}


@dataclass(frozen=True, slots=True)
class Share:
    """A part of what a GPU offers."""

    percent: float

    def of(self, offered_mib: int) -> int:
        """Rounded down, so that shares which add up to 100 % always fit."""
        return offered_mib * round(self.percent * 10_000) // 1_000_000


def parse_gpu_memory(text: str) -> int | Share:
    """MiB rounded up, or a share. Zero means none."""
    amount, unit = _split(text, "GPU memory", MEMORY_FORMS)
    if unit == "%" or (not unit and 0 < amount < 1):
        percent = amount if unit else amount * 100
        if percent > 100:
            raise InvalidValueError(
                f"{_quote(text)} is more than one GPU: for several, set gpu-count"
            )
        if 0 < percent < Fraction(1, 10_000):
            raise InvalidValueError(f"{_quote(text)} is too small a share to hold anything")
        return Share(math.floor(percent * 10_000) / 10_000) if percent else 0
    if not unit and amount == 1:
        raise InvalidValueError(f"{_quote(text)} is ambiguous: write 1Gi, or 100% for a whole GPU")
    return _to_mib(text, amount, unit, MEMORY_FORMS)


def parse_size(text: str) -> int:
    """MiB rounded up, where a share makes no sense."""
    amount, unit = _split(text, "a size", SIZE_FORMS)
    return _to_mib(text, amount, unit, SIZE_FORMS)


def parse_overhead(text: str) -> int | None:
    """MiB for each CUDA context, or None if the hook is to go by the card's size."""
    return None if text.strip().lower() == AUTO else parse_size(text)


def assumed_overhead(text: str) -> int:
    """The MiB that a grant must exceed. Only the hook knows what a card's contexts take."""
    mib = parse_overhead(text)
    return DEFAULT_CONTEXT_OVERHEAD_MIB if mib is None else mib


def parse_bandwidth(text: str) -> int:
    """Gb/s rounded up. Zero means none."""
    amount, unit = _split(text, "a bandwidth", BANDWIDTH_FORMS)
    if unit in ("", "k"):
        gbps = amount * 1000 if unit else amount
    else:
        match = _RATE_UNIT.fullmatch(unit)
        if not match or unit == "m":
            raise InvalidValueError(f"{_quote(text)} is not a bandwidth: write {BANDWIDTH_FORMS}")
        prefix, kind, per_second = match.groups()
        if kind == "B" and per_second in (None, "PS"):
            number, scale = _plain(amount), prefix.upper()
            raise InvalidValueError(
                f"{_quote(text)} is ambiguous: write {number}{scale}bps for bits "
                f"or {number}{scale}B/s for bytes"
            )
        in_bytes = kind == "B" or kind.lower().startswith("byte")
        gbps = amount * _GIGA_PER[prefix.lower()] * (8 if in_bytes else 1)
    if gbps > _MOST_GBPS:
        raise InvalidValueError(
            f"{_quote(text)} is too large, as a bare number means Gb/s: write {BANDWIDTH_FORMS}"
        )
    return math.ceil(gbps)


def format_size(mib: int) -> str:
    """Exact, and valid as a Kubernetes quantity."""
    return f"{mib // 1024}Gi" if mib % 1024 == 0 else f"{mib}Mi"


def format_sizes(*mib: int) -> list[str]:
    """For figures that one message compares, all in one unit.

    People ask in whole Gi and look for their own figure, and nobody reads six digits of Mi. But
    rounding must not hide a difference.
    """
    gi = [round(size / 1024, 2) for size in mib]
    suits_gi = any(size % 1024 == 0 or size >= 100 * 1024 for size in mib if size)
    if not any(mib) or (suits_gi and len({0, *gi}) == len({0, *mib})):
        return [f"{size:.15g}Gi" for size in gi]
    return [f"{size}Mi" for size in mib]


def format_bandwidth(gbps: float) -> str:
    return f"{gbps:.10g}Gbps"


def _split(text: str, what: str, forms: str) -> tuple[Fraction, str]:
    # Joining also turns the no-break spaces of pasted text into plain ones.
    tidy = " ".join(text.split())
    match = _AMOUNT.fullmatch(tidy) if len(tidy) <= 64 else None
    if match:
        return Fraction(match[1]), match[2]
    if re.fullmatch(r"\d+(,\d+)+ ?[A-Za-z/%]*", tidy[:64]):
        readings = [tidy.replace(",", "")] if re.search(r",\d{3}(?!\d)", tidy) else []
        if tidy.count(",") == 1 and (not readings or not tidy[-1].isdigit()):
            readings.append(tidy.replace(",", "."))
        if readings:
            raise InvalidValueError(
                f"{_quote(text)} is ambiguous because of the comma: "
                f"did you mean {' or '.join(readings)}?"
            )
    raise InvalidValueError(f"{_quote(text)} is not {what}: write {forms}")


def _to_mib(text: str, amount: Fraction, unit: str, forms: str) -> int:
    if unit in ("k", "K") and _BARE_MIB.stop <= amount * 1000 < _BARE_BYTES:
        raise InvalidValueError(f"{_quote(text)} is ambiguous: did you mean {_plain(amount)}Mi?")
    if unit in ("", "k", "K"):
        # Kubernetes respells the quantity 5000 as 5k before a webhook sees it.
        mib = _bare_to_mib(text, amount * 1000 if unit else amount)
    elif unit == "m":
        share = f", or {_plain(amount / 10)}% of a GPU" if 0 < amount <= 1000 else ""
        raise InvalidValueError(
            f"{_quote(text)} is ambiguous, as m means thousandths in Kubernetes: "
            f"did you mean {_plain(amount)}Mi{share if forms == MEMORY_FORMS else ''}?"
        )
    elif unit.lower() in _BYTE_UNITS:
        mib = math.ceil(amount * _BYTE_UNITS[unit.lower()] / MIB)
    else:
        raise InvalidValueError(f"{_quote(text)} has an unknown unit: write {forms}")
    if mib > _MOST_MIB:
        raise InvalidValueError(f"{_quote(text)} is too large: write {forms}")
    return mib


def _bare_to_mib(text: str, number: Fraction) -> int:
    if number == 0 or _BARE_MIB.start <= number < _BARE_MIB.stop:
        return math.ceil(number)
    if number >= _BARE_BYTES:
        return math.ceil(number / MIB)
    likely = "Gi" if number < _BARE_MIB.start else "Ki"
    raise InvalidValueError(
        f"{_quote(text)} is ambiguous without a unit: did you mean {_plain(number)}{likely}?"
    )


def _plain(number: Fraction) -> str:
    return f"{float(number):.12g}"


def _quote(text: str) -> str:
    return f'"{text}"' if len(text) <= 64 else f'"{text[:61]}..."'


_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(text: str) -> float:
    """In seconds."""
    part = r"([0-9]{1,12}(?:\.[0-9]{1,12})?)([dhms])"
    parts = re.findall(part, text) if re.fullmatch(f"({part})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds < 1 << 31:
        raise InvalidValueError(f'"{text:.64}" is not a duration: write 45s, 90m, 1h30m or 2d')
    return seconds


def format_duration(seconds: int) -> str:
    parts = []
    for unit, size in _SECONDS.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
