"""What admission has to say about an object: faults, which refuse it, and warnings."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from gpushare.model.errors import InvalidValueError

Json = dict[str, Any]

_MOST_SHOWN = 10
_MOST_SOUGHT = 50
_LONGEST_TEXT = 600


@dataclass(frozen=True, slots=True)
class Finding:
    field: str
    message: str

    def __str__(self) -> str:
        text = f"{self.field}: {self.message}" if self.field else self.message
        # The API server drops a warning that holds a control character.
        return "".join(c if c.isprintable() else " " for c in text[:_LONGEST_TEXT])


@dataclass(slots=True)
class Findings:
    """Collects every fault, so that one attempt shows them all."""

    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    # Faults unless another webhook adds the container that they name.
    unknown_containers: list[Finding] = field(default_factory=list)
    # What was translated. Only `gpushare check` shows these.
    notes: list[Finding] = field(default_factory=list)

    @property
    def plenty(self) -> bool:
        """Enough to refuse with. Suggesting a mend for thousands of keys would take seconds."""
        return len(self.faults) >= _MOST_SOUGHT

    def refuse(self, path: str, message: str) -> None:
        self.faults.append(Finding(path, message))

    def warn(self, path: str, message: str) -> None:
        self.warnings.append(Finding(path, message))

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Makes an unreadable value a fault of that field."""
        try:
            yield
        except InvalidValueError as error:
            self.refuse(path, str(error))

    def include(self, inner: "Findings", path: str) -> None:
        """Takes over the findings of the template at that path."""
        for ours, theirs in (
            (self.faults, inner.faults),
            (self.warnings, inner.warnings),
            (self.unknown_containers, inner.unknown_containers),
            (self.notes, inner.notes),
        ):
            ours.extend(Finding(".".join(filter(None, (path, f.field))), f.message) for f in theirs)


def summarize(findings: list[Finding]) -> list[str]:
    lines = [str(finding) for finding in findings[:_MOST_SHOWN]]
    more = len(findings) - len(lines)
    return [*lines, f"and {more} more"] if more else lines


def nearest(typed: str, known: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(typed[:64].lower(), list(known), n=1, cutoff=0.5)
    return matches[0] if matches else None
