"""Keeps repeated work to a small part of a laptop's time, however large the cluster is."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Each kind of work takes at most a tenth of a core.
_REST_FOR_EACH_SECOND = 9


class Pace:
    def __init__(self, least_seconds: float) -> None:
        self.least_seconds = least_seconds
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @property
    def seconds_left(self) -> float:
        return self._next - time.monotonic()

    @contextmanager
    def working(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            rest = _REST_FOR_EACH_SECOND * (time.thread_time() - began)
            self._next = time.monotonic() + max(rest, self.least_seconds)
