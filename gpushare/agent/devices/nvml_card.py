"""What NVML says of one card. Only its UUID and its memory are needed: the rest may fail."""

import contextlib
import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml

from gpushare.agent.devices import pci
from gpushare.agent.devices.readings import SAMPLES_KEPT_SECONDS, GpuDevice, Reading, TimeSamples
from gpushare.model.inventory import Gpu
from gpushare.model.sizes import MIB

SWITCH = "switch"
# This card or driver does not tell, and asking again will not change that.
UNTOLD = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
}
_CARD_FAULTS = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED}
# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older bindings lack.
_RECOVERY_ACTION = 230
_LARGEST_RESERVE = 1024 * MIB
# A sample can be read only a moment after the time that it bears.
_SAMPLE_DELAY_SECONDS = 0.5
_JOINING = (pynvml.NVML_GPU_FABRIC_STATE_NOT_STARTED, pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS)
# By version, as the bindings' plain names raise an error that is no NVMLError on an old driver.
_PROCESS_LISTS = (
    (
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2,
    ),
    (
        pynvml.nvmlDeviceGetComputeRunningProcesses_v3,
        pynvml.nvmlDeviceGetComputeRunningProcesses_v2,
    ),
)


class NvmlCard:
    def __init__(self, index: int, sysfs: Path, events: Any) -> None:
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._failures = 0
        self._sampled_at: float | None = None
        # The last answer to each question that decides whether the card is offered.
        self._states: dict[Callable[..., Any], Any] = {}
        self.address = _address(self._ask(pynvml.nvmlDeviceGetPciInfo))
        self.link_ends = self._link_ends()
        total, self._reserve, reserve_is_guess = self._size()
        bus = sysfs / "bus/pci/devices"
        place = pci.locate(bus / self.address) if self.address else pci.Place()
        gpu = Gpu(
            uuid=pynvml.nvmlDeviceGetUUID(self.handle),
            index=index,
            model=self._ask(pynvml.nvmlDeviceGetName) or "Unknown",
            memory_mib=(total - self._reserve) // MIB,
            numa_node=place.numa_node,
            pci_path=place.path,
        )
        self.device = GpuDevice(
            gpu,
            minor=self._ask(pynvml.nvmlDeviceGetMinorNumber),
            is_numa_node=self._ask(pynvml.nvmlDeviceGetNumaNodeId) is not None,
            reserve_is_guess=reserve_is_guess,
            limits_cgroups=bool(self._ask(_limits_cgroups)),
        )
        if events is not None:
            self._ask(pynvml.nvmlDeviceRegisterEvents, pynvml.nvmlEventTypeXidCriticalError, events)
        # False if asking again may tell more.
        self.complete = not self._failures

    def read(self, xids: tuple[int, ...]) -> Reading:
        try:
            used = self._used()
            mig = self._state(pynvml.nvmlDeviceGetMigMode)
            if mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                return Reading(self.device, mig=True)
            rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
            return Reading(
                self.device,
                needs_recovery=self._state(_needs_recovery),
                unshareable=self._unshareable(),
                xids=xids,
                used_bytes=used,
                utilization=rates.gpu / 100 if rates else None,
                process_bytes=self._process_bytes(),
                time_samples=self._time_samples(),
            )
        except pynvml.NVMLError as error:
            return Reading(self.device, fault=f"NVML cannot read it: {error}", xids=xids)

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """None where the driver does not tell, this time or ever."""
        try:
            return call(self.handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _CARD_FAULTS:
                raise
            self._failures += error.value not in UNTOLD
            return None

    def _state(self, call: Callable[..., Any]) -> Any:
        """A call that fails neither closes a card nor opens one."""
        if (answer := self._ask(call)) is not None:
            self._states[call] = answer
        return self._states.get(call)

    def _memory(self) -> Any:
        if memory := self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2):
            return memory
        try:
            return pynvml.nvmlDeviceGetMemoryInfo(self.handle)
        except pynvml.NVMLError as error:
            if error.value in UNTOLD or error.value == pynvml.NVML_ERROR_TIMEOUT:
                self._failures += error.value not in UNTOLD
                return None
            raise

    def _size(self) -> tuple[int, int, bool]:
        """The total, the driver's reserve, and whether that is a guess."""
        memory = self._memory()
        if memory is None:
            return 0, 0, False
        if hasattr(memory, "reserved"):
            return memory.total, memory.reserved, False
        # The first version of the call counts the reserve as used, by no process.
        unlisted = max(memory.used - sum(self._process_bytes().values()), 0)
        return memory.total, min(unlisted, _LARGEST_RESERVE), True

    def _used(self) -> int | None:
        memory = self._memory()
        if memory is None:
            return None
        return int(max(memory.used - (0 if hasattr(memory, "reserved") else self._reserve), 0))

    def _unshareable(self) -> str | None:
        mode = self._state(pynvml.nvmlDeviceGetComputeMode)
        if mode not in (None, pynvml.NVML_COMPUTEMODE_DEFAULT):
            name = "prohibited" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else "exclusive"
            return f"its compute mode is {name} (nvidia-smi -c DEFAULT changes that)"
        if self._state(_fabric_is_down):
            return "its NVSwitch fabric is not up (is nvidia-fabricmanager running?)"
        return None

    def _process_bytes(self) -> dict[int, int]:
        # A process that both draws and computes is in both lists, with the same total.
        sizes: dict[int, int] = {}
        for newer, older in _PROCESS_LISTS:
            if (processes := self._ask(newer)) is None:
                processes = self._ask(older) or ()
            sizes |= {p.pid: p.usedGpuMemory for p in processes if p.usedGpuMemory}
        return sizes

    def _time_samples(self) -> TimeSamples | None:
        """The driver gives each process once, with its mean over the time that is asked for."""
        now, last = time.monotonic(), self._sampled_at
        seconds = SAMPLES_KEPT_SECONDS if last is None else min(now - last, SAMPLES_KEPT_SECONDS)
        since = time.time() - seconds - _SAMPLE_DELAY_SECONDS
        samples = self._ask(_process_samples, int(since * 1e6))
        # Some drivers fill the buffer with rubbish.
        if samples is None or any(sample.smUtil > 100 for sample in samples):
            return None
        self._sampled_at = now
        # It names only those that ran, though a light user's mean rounds to 0. Padding has no PID.
        ratios = {sample.pid: sample.smUtil / 100 for sample in samples if sample.pid}
        return TimeSamples(0 if last is None else seconds, ratios)

    def _link_ends(self) -> list[str]:
        ends = []
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
            if not self._ask(pynvml.nvmlDeviceGetNvLinkState, link):
                continue
            kind = self._ask(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, link)
            if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                ends.append(SWITCH)
            else:
                ends.append(_address(self._ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, link)))
        return ends


def _address(info: Any) -> str:
    """As sysfs spells it. NVML pads the domain to eight digits."""
    if info is None:
        return ""
    domain, _, rest = info.busId.lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def _process_samples(handle: Any, since_microseconds: int) -> Any:
    try:
        return pynvml.nvmlDeviceGetProcessUtilization(handle, since_microseconds)
    except pynvml.NVMLError as error:
        # The bindings also raise a success that needed no buffer.
        if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
            return ()
        raise


def _needs_recovery(handle: Any) -> bool | None:
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION])
    return bool(field.value.uiVal) if field.nvmlReturn == pynvml.NVML_SUCCESS else None


def _fabric_is_down(handle: Any) -> bool:
    try:
        info = pynvml.c_nvmlGpuFabricInfoV_t()
        pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
    except pynvml.NVMLError_FunctionNotFound:
        info = pynvml.c_nvmlGpuFabricInfo_t()
        pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    joined = info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED
    refused = info.status not in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_SUPPORTED)
    return info.state in _JOINING or (joined and refused)


def _limits_cgroups(handle: Any) -> bool:
    """Any answer about the cgroup shows that the driver has such limits."""
    query = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=b"/sys/fs/cgroup")
    with contextlib.suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_OperatingSystem):
        pynvml.nvmlDeviceGetMemoryLimits_v1(handle, query)
    return True
