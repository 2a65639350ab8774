"""What the agent knows of its node at the moment. The loops write it; the servers read it."""

from dataclasses import dataclass, field

from gpushare.agent.cards import Survey
from gpushare.agent.rdma import Selection
from gpushare.agent.rivals import Withheld
from gpushare.agent.tenants import Tenants
from gpushare.agent.usage import Usage
from gpushare.model.inventory import Inventory


@dataclass(slots=True)
class NodeState:
    name: str
    tenants: Tenants = field(default_factory=Tenants)
    survey: Survey = field(default_factory=Survey)
    rdma: Selection = field(default_factory=Selection)
    inventory: Inventory = field(default_factory=Inventory)
    # The part of the inventory that the node's resources count.
    counted: Inventory = field(default_factory=Inventory)
    withheld: Withheld = field(default_factory=Withheld)
    upgrading: bool = False
    # Why the node takes no pods for now.
    paused: str | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def pod_selector(self) -> str:
        return f"spec.nodeName={self.name}"
