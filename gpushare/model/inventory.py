"""What a node has, as its agent stores it in ``gpushare.io/inventory``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, with_config

from gpushare.model import names
from gpushare.model.stored import STORED, Format

# Reasons for being unavailable that readers tell apart from ill health. The first is a prefix.
WITHHELD = "withheld: "
DRIVER_UPGRADE = "the GPU Operator is upgrading the driver"
NO_ANSWER = "NVML does not answer"
NVML_CLOSED = "NVML is closed while another GPU is reset"
IS_CORDONED = "it is cordoned"
IS_RELEASED = "it is cordoned, and released for a reset"
# Nothing is known to be wrong with such a card, so a pod that is already bound to it may start.
ONLY_NO_NEW_PODS = (NO_ANSWER, NVML_CLOSED, IS_CORDONED)

# The kinds of cordon. With the second, the agent also closes NVML, which would block a reset.
CORDONED, RELEASED = "cordoned", "released"

DRIVER_LIMITS_READY = "ready"
COMPUTE_READY = "ready"

# As sysfs spells them, the preferred one first.
INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"
LINK_LAYERS = (INFINIBAND, ETHERNET)

_Amount = Annotated[int, Field(ge=0, le=1 << 40)]


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Gpu:
    uuid: str
    index: int
    model: str
    # The card's memory less the driver's reserve. Shares are parts of this.
    memory_mib: _Amount
    # Used by processes that hold no grant.
    outside_mib: _Amount = 0
    # Why nothing new may be placed on it.
    unavailable: str | None = None
    numa_node: int | None = None
    # The PCI root and bridges above it, outermost first.
    pci_path: tuple[str, ...] = ()
    # The UUID at the other end of each NVLink, so a peer appears once for each link.
    nvlinks: tuple[str, ...] = ()
    # The cordon that the agent has carried out. ``unavailable`` is then set too.
    cordon: str | None = None
    # An XID that needs a reset, where the driver will not say when there has been one.
    reset_xid: int | None = None
    # Why it offers no guarantee of compute, where the grants on it do not show that.
    uncontrolled: str | None = None


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Nic:
    name: str
    gbps: _Amount
    link_layer: str = "Unknown"
    unavailable: str | None = None
    numa_node: int | None = None
    pci_path: tuple[str, ...] = ()


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()
    nics: tuple[Nic, ...] = ()
    # What the agent left out or could not read, and why.
    problems: tuple[str, ...] = ()
    # Why the whole node takes no pods for now, although its devices may be well.
    paused: str | None = None
    # The node's container toolkit takes a GPU as KIND=UUID. With None, it takes the bare UUID.
    cdi_kind: str | None = None
    # With any ``reset_xid``: the node's boot, since a reboot resets every card.
    boot_id: str | None = None
    # Whether its driver can hold a container to a limit: DRIVER_LIMITS_READY, or why not.
    driver_limits: str | None = None
    # With NICs: how much memory a container may lock, if that is known to be limited.
    memlock_mib: int | None = None
    # Where the node is meant to divide its GPUs' time: COMPUTE_READY, or why it cannot.
    compute: str | None = None
    # With GPUs: its agent raises the limits of a pod whose grant has grown.
    resizes: bool | None = None

    @property
    def controls_compute(self) -> bool:
        return self.compute == COMPUTE_READY

    @property
    def why_no_driver_limits(self) -> str | None:
        if not self.gpus or self.driver_limits == DRIVER_LIMITS_READY:
            return None
        why = self.driver_limits or "its agent has not said that it can"
        return f"the node cannot apply driverLimits: {why}"

    def to_json(self) -> str:
        return _FORMAT.dump(self)

    @staticmethod
    def from_json(text: str) -> "Inventory":
        return _FORMAT.load(text)


_FORMAT = Format("inventory", Inventory)


def read_cordons(annotations: Mapping[str, str] | None) -> dict[str, str]:
    """What a node's annotations ask for, by UUID. A value that is not known cordons too."""
    return {
        key.removeprefix(names.CORDON_PREFIX): RELEASED if value == RELEASED else CORDONED
        for key, value in (annotations or {}).items()
        if key.startswith(names.CORDON_PREFIX)
    }
