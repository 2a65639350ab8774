"""A simulated machine, kept in one folder: make it, use it, break it, read it."""

import json
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from gpushare.model.errors import GpushareError, InvalidValueError, UnreadableError
from gpushare.sandbox.hardware import containers, sysfs
from gpushare.sandbox.hardware.parts import (
    MAX_GPUS,
    MAX_NICS,
    NVSWITCH,
    SimDriver,
    SimGpu,
    SimNic,
    Toolkit,
)
from gpushare.sandbox.hardware.state import (
    MAX_LINKS,
    VERSION,
    GpuProcess,
    NvmlError,
    SimulatedGpu,
    StateFile,
)
from gpushare.sandbox.hardware.timeline import TimelineFile

_PACKAGED_LIBRARIES = Path(__file__).parent / "lib"
_DEFAULT_DRIVER = SimDriver()
_DEFAULT_TOOLKIT = Toolkit()
_FELL_OFF_THE_BUS = 79
# Those after which the simulated driver asks for a reset.
_RESET_XIDS = frozenset({46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158})
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive-process": 3}
_FABRIC_STATES = {"none": 0, "not started": 1, "in progress": 2, "completed": 3}


class Machine:
    """Any number of processes, in or outside the sandbox, may have one machine open."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        self.sysfs = self.folder / "sys"
        self.runtime_binary = self.folder / "nvidia-runc"
        self.cdi_folder = self.folder / "cdi"  # for containerd's cdi_spec_dirs
        self._tree = sysfs.Sysfs(self.sysfs)
        try:
            self._file = StateFile(self.folder / "state/gpus")
            parts = json.loads((self.folder / "machine.json").read_text())
            self.gpus = [
                SimGpu(**gpu | {"nvlinks": tuple(gpu["nvlinks"])}) for gpu in parts["gpus"]
            ]
            self.nics = [SimNic(**nic) for nic in parts["nics"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UnreadableError(f"no simulated machine in {self.folder}: {error}") from error

    @classmethod
    def create(
        cls,
        folder: Path | str,
        gpus: Sequence[SimGpu],
        nics: Sequence[SimNic] = (),
        *,
        driver: SimDriver = _DEFAULT_DRIVER,
        toolkit: Toolkit = _DEFAULT_TOOLKIT,
        libraries: Path = _PACKAGED_LIBRARIES,
    ) -> "Machine":
        """Make a machine in `folder`, in place of any that was there."""
        folder = Path(folder).absolute()
        gpus, nics = _place(folder, gpus, nics)
        _copy_libraries(libraries, folder / "lib")
        (folder / "state/proc").mkdir(parents=True, exist_ok=True)
        for shared in ("lib", "state"):
            (folder / shared).chmod(0o755)
        StateFile.create(folder / "state/gpus")
        for index in range(len(gpus)):
            TimelineFile(folder / "state", index).create()
        parts = {"gpus": list(map(asdict, gpus)), "nics": list(map(asdict, nics))}
        (folder / "machine.json").write_text(json.dumps({"version": VERSION} | parts, indent=2))
        machine = cls(folder)
        machine.set_driver(driver)
        machine._plug_in()
        machine.set_toolkit(toolkit)
        return machine

    @property
    def toolkit(self) -> Toolkit:
        return containers.read_toolkit(self.folder)

    def set_toolkit(self, toolkit: Toolkit) -> None:
        """Holds for containers made from now on, so restart the agent afterwards."""
        containers.set_up_toolkit(
            toolkit, self.folder, self.gpus, self.runtime_binary, self.cdi_folder
        )

    def env(self) -> dict[str, str]:
        """The variables with which a local process uses these GPUs."""
        return {
            "LD_LIBRARY_PATH": str(self.folder / "lib"),
            "SIMGPU_STATE": str(self.folder / "state"),
        }

    def install(self) -> None:
        """Make the device nodes. Call it once, as root, inside the sandbox's namespaces."""
        containers.install(self.folder, self.gpus, self.nics)

    def set_driver(self, driver: SimDriver) -> None:
        """Change what the driver charges from now on."""
        if min(driver.page_bytes, driver.pool_chunk_bytes) < 1:
            raise InvalidValueError("pages and pool chunks are at least one byte")
        for name, value in asdict(driver).items():
            setattr(self._file.state, name, value)

    def used_bytes(self, index: int) -> int:
        """What is allocated on a card, without the driver's reserve."""
        self._gpu(index)
        return self._file.used_bytes(index)

    def peak_bytes(self, index: int) -> int:
        """The most that was ever allocated on a card at once."""
        return int(self._gpu(index).peak_bytes)

    def processes(self, index: int) -> list[GpuProcess]:
        """The processes that have a context on a card."""
        self._gpu(index)
        return self._file.processes(index)

    def useful_seconds(self, index: int) -> dict[int, float]:
        """How long each process's kernels have run on a card, by its ID on the node."""
        return self.timeline(index).useful_seconds()

    def timeline(self, index: int) -> TimelineFile:
        self._gpu(index)
        return TimelineFile(self.folder / "state", index)

    def inject_xid(self, index: int, xid: int, *, asks_for_reset: bool = True) -> None:
        """Send an XID to NVML's listeners. After a grave one, the card asks for a reset."""
        gpu = self._gpu(index)
        with self._file.locked() as state:
            gpu.needs_reset |= asks_for_reset and xid in _RESET_XIDS
            event = state.xids[state.xid_count % len(state.xids)]
            event.gpu, event.xid = index, xid
            state.xid_count += 1

    def lose(self, index: int) -> None:
        """Let a card fall off the bus."""
        self._gpu(index).lost = True
        self.inject_xid(index, _FELL_OFF_THE_BUS)

    def recover(self, index: int) -> None:
        """Bring a card back, as a reset does."""
        gpu = self._gpu(index)
        gpu.needs_reset = gpu.lost = False

    def break_nvml(self, error: NvmlError = NvmlError.DRIVER_NOT_LOADED) -> None:
        """Make every NVML call fail, nvmlInit included."""
        self._file.state.nvml_error = error

    def fail_nvml_call(
        self, call: str, error: NvmlError = NvmlError.NOT_SUPPORTED, index: int | None = None
    ) -> None:
        """Make one call fail, on one card or all. A name without `_v2` means every version."""
        with self._file.locked() as state:
            fault = next((fault for fault in state.faults if not fault.code), None)
            if fault is None:
                raise InvalidValueError(f"at most {len(state.faults)} NVML calls can fail at once")
            fault.call, fault.gpu = call.encode(), -1 if index is None else index
            fault.code = error

    def stall_nvml(self) -> None:
        """Make every NVML call wait, as while a process pins much host memory."""
        self._file.state.nvml_stalled = True

    def repair_nvml(self) -> None:
        """Undo `break_nvml`, `fail_nvml_call` and `stall_nvml`."""
        with self._file.locked() as state:
            state.nvml_error = state.nvml_stalled = 0
            for fault in state.faults:
                fault.code = 0

    def set_mig(self, index: int, enabled: bool) -> None:
        self._gpu(index).mig = enabled

    def set_compute_mode(self, index: int, mode: str) -> None:
        self._gpu(index).compute_mode = _COMPUTE_MODES[mode]

    def set_fabric(self, index: int, state: str) -> None:
        """How far the card is in joining its NVSwitch fabric."""
        self._gpu(index).fabric_state = _FABRIC_STATES[state]

    def set_cgroup_version(self, version: int) -> None:
        """What the agent and the toolkit's stand-in see. At first it is the real machine's."""
        self._tree.set_cgroup_version(version)

    def set_utilisation(self, index: int, percent: int) -> None:
        self._gpu(index).utilisation = percent

    def set_unattributed_bytes(self, index: int, size: int) -> None:
        """Use memory that NVML lists under no process: page cache, if the card is a NUMA node."""
        self._gpu(index).unattributed_bytes = size

    def hide_process_memory(self, index: int, hidden: bool = True) -> None:
        """List a card's processes as using nothing, as driver 560.35 did."""
        self._gpu(index).hides_process_memory = hidden

    def set_nic_state(self, name: str, up: bool) -> None:
        self._tree.set_state(self._nic(name), up)

    def set_nic_present(self, name: str, present: bool) -> None:
        """Take a NIC out of sysfs or put it back, as unloading and loading its driver does."""
        nic = self._nic(name)
        if present:
            self._tree.add_nic(self.nics.index(nic), nic)
        else:
            self._tree.remove_nic(nic)

    def add_nic_traffic(self, name: str, sent_bytes: int = 0, received_bytes: int = 0) -> None:
        self._tree.add_traffic(self._nic(name), sent_bytes, received_bytes)

    def _plug_in(self) -> None:
        shutil.rmtree(self.sysfs, ignore_errors=True)
        self.sysfs.mkdir()
        self.set_cgroup_version(2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1)
        for index, gpu in enumerate(self.gpus):
            card = self._file.state.gpus[index]
            card.memory_bytes, card.reserved_bytes = gpu.memory_bytes, gpu.reserved_bytes
            card.uuid, card.model = gpu.uuid.encode(), gpu.model.encode()
            card.pci_bus, card.numa_node = sysfs.gpu_bus(index), gpu.numa_node
            card.multiprocessors, card.is_numa_node = gpu.multiprocessors, gpu.is_numa_node
            card.threads_per_multiprocessor = gpu.threads_per_multiprocessor
            card.link_count = len(gpu.nvlinks)
            card.links[: len(gpu.nvlinks)] = gpu.nvlinks
            self._tree.add_gpu(index, gpu)
        self._file.state.gpu_count = len(self.gpus)
        for index, nic in enumerate(self.nics):
            self._tree.add_nic(index, nic)

    def _gpu(self, index: int) -> SimulatedGpu:
        if not 0 <= index < len(self.gpus):
            raise InvalidValueError(f"no GPU {index}: the machine has {len(self.gpus)}")
        gpu: SimulatedGpu = self._file.state.gpus[index]
        return gpu

    def _nic(self, name: str) -> SimNic:
        for nic in self.nics:
            if nic.name == name:
                return nic
        names = ", ".join(nic.name for nic in self.nics) or "none"
        raise InvalidValueError(f"no NIC {name!r}: the machine has {names}")


def _place(
    folder: Path, gpus: Sequence[SimGpu], nics: Sequence[SimNic]
) -> tuple[list[SimGpu], list[SimNic]]:
    """Name the parts and seat them: the first half of the positions on NUMA node 0."""
    if len(gpus) > MAX_GPUS or len(nics) > MAX_NICS:
        raise InvalidValueError(f"a machine holds at most {MAX_GPUS} GPUs and {MAX_NICS} NICs")
    for gpu in gpus:
        if len(gpu.nvlinks) > MAX_LINKS or not set(gpu.nvlinks) <= {NVSWITCH, *range(len(gpus))}:
            raise InvalidValueError(f"a GPU has up to {MAX_LINKS} NVLinks, to GPUs or NVSWITCH")
    positions = max(len(gpus), len(nics))
    return [
        replace(
            gpu,
            uuid=gpu.uuid or f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{folder}/{index}')}",
            pci_address=sysfs.gpu_address(index),
            numa_node=2 * index // positions,
        )
        for index, gpu in enumerate(gpus)
    ], [
        replace(
            nic,
            name=nic.name or f"mlx5_{index}",
            uverbs=f"uverbs{index}",
            pci_address=sysfs.nic_address(index),
            numa_node=2 * index // positions,
        )
        for index, nic in enumerate(nics)
    ]


def _copy_libraries(source: Path, target: Path) -> None:
    """A machine has its own copy, which a rebuild cannot disturb."""
    for name in containers.LIBRARIES:
        if not (source / name).is_file():
            raise GpushareError(
                f"{source / name} is missing: run `python native/simgpu/build.py {source}`"
            )
        target.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        shutil.copyfile(source / name, target / name)
        (target / name).chmod(0o755)
