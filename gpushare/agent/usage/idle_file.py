"""Keeps the idle clocks in a file of the node, from which the next agent takes them over."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import with_config

from gpushare.agent.usage.gpu_time import ContainerKey
from gpushare.agent.usage.idleness import IdleClock
from gpushare.model.errors import UnreadableError
from gpushare.model.stored import STORED, Format

log = logging.getLogger(__name__)


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class _SavedClocks:
    # The clocks are monotonic, and so mean nothing after a reboot.
    boot_id: str
    clocks: tuple[tuple[ContainerKey, IdleClock], ...]


_FORMAT = Format("idle clocks", _SavedClocks)


class IdleFile:
    def __init__(self, folder: Path, boot_id: str) -> None:
        self._path, self._boot_id = folder / "idle.json", boot_id
        self._failing = False

    def load(self) -> dict[ContainerKey, IdleClock]:
        """Without clocks that can be read, every container's idle time starts now."""
        try:
            saved = _FORMAT.load(self._path.read_text(errors="replace"))
        except (OSError, UnreadableError):
            return {}
        return dict(saved.clocks) if saved.boot_id == self._boot_id else {}

    def save(self, clocks: dict[ContainerKey, IdleClock]) -> None:
        draft = self._path.with_suffix(".new")
        try:
            draft.write_text(_FORMAT.dump(_SavedClocks(self._boot_id, tuple(clocks.items()))))
            draft.replace(self._path)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("idle times will start afresh with the next agent: %s", error)
            self._failing = True
