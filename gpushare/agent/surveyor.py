"""Keeps NVML on a thread of its own, so that a hung driver cannot stop the agent."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

from gpushare.agent.cards import Survey
from gpushare.agent.nvml import Nvml

NO_ANSWER = "NVML does not answer"
_PATIENCE = 3.0
# Loading the driver for eight cold cards takes many seconds.
_FIRST_PATIENCE = 60.0
_REOPEN_INTERVAL = 5.0


class Surveyor:
    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml
        self._thread = ThreadPoolExecutor(1, "nvml")
        self._pending: asyncio.Future[Survey] | None = None
        self._patience = _FIRST_PATIENCE
        self._reopened = -math.inf

    async def survey(self) -> Survey:
        if self._pending is None:
            self._pending = asyncio.wrap_future(self._thread.submit(self._survey))
        await asyncio.wait([self._pending], timeout=self._patience)
        self._patience = _PATIENCE
        if not self._pending.done():
            return Survey(fault=NO_ANSWER)
        answered, self._pending = self._pending, None
        return answered.result()

    async def release(self) -> None:
        """Lets go of the driver until the next survey."""
        await asyncio.wrap_future(self._thread.submit(self._nvml.close))

    def _survey(self) -> Survey:
        survey = self._nvml.survey()
        troubled = survey.problems or any(reading.fault for reading in survey.readings)
        if troubled and time.monotonic() - self._reopened > _REOPEN_INTERVAL:
            self._reopened = time.monotonic()
            self._nvml.reopen()
        return survey
