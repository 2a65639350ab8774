"""What the agent has found on its node. Only the monitor and compute control write it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpushare.agent.devices.rdma import Selection
from gpushare.agent.devices.readings import NvmlSnapshot
from gpushare.agent.pods import Tenants
from gpushare.agent.usage.attribution import Attribution
from gpushare.agent.usage.gpu_time import UseKey
from gpushare.model.inventory import Inventory


@dataclass(slots=True)
class AgentState:
    name: str
    # Never replaced: the watch of pods keeps it current.
    tenants: Tenants = field(default_factory=Tenants)
    survey: NvmlSnapshot = field(default_factory=NvmlSnapshot)
    rdma: Selection = field(default_factory=Selection)
    inventory: Inventory = field(default_factory=Inventory)
    # The part of the inventory that the node's resources count.
    counted: Inventory = field(default_factory=Inventory)
    usage: Attribution = field(default_factory=Attribution)
    peak_bytes: Mapping[UseKey, int] = field(default_factory=dict)
    # From compute control, for the inventory: the node's word, and the cards' by UUID.
    compute: str | None = None
    uncontrolled: dict[str, str] = field(default_factory=dict)
