"""Whether the very GPUs and NICs of a grant still have room for it."""

from gpushare.model.grant import Grant
from gpushare.model.resources import RESOURCES
from gpushare.model.sizes import format_bandwidth, format_sizes
from gpushare.placement.fit.compute import granted_need, planned_compute_refusal
from gpushare.placement.fit.shortfall import ALONE, MEMORY, POD_LIMIT, Card, Need, shortfall
from gpushare.placement.needs import grant_needs
from gpushare.placement.node_state import NodeState
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.settings import PlacementSettings


def room_refusal(state: NodeState, grant: Grant, settings: PlacementSettings) -> Refusal | None:
    cards = {card.gpu.uuid: card for card in state.open_cards(0)}
    for uuid, need in grant_needs(grant, settings).items():
        if (card := cards.get(uuid)) is None:
            return Refusal(Cause.HEALTH, "the planned GPU is unhealthy or gone")
        if short := shortfall(card, need):
            return _card_refusal(card, need, next(iter(short)))
        if card.compute:
            booking = granted_need(grant, uuid, with_defaults=True)
            if refusal := planned_compute_refusal(card.compute, booking):
                return refusal
    for name, gbps in grant.nic_use().items():
        if not any(nic.name == name and not nic.unavailable for nic in state.nics):
            return Refusal(Cause.HEALTH, "the planned NIC is down or gone")
        if gbps > (free := state.free_gbps(name)):
            figures = f"{format_bandwidth(free)} free, this pod needs {format_bandwidth(gbps)}"
            return Refusal(Cause.RDMA, f"the planned NIC has {figures}", True)
    return None


def _card_refusal(card: Card, need: Need, lacking: str) -> Refusal:
    if lacking == ALONE and need.whole:
        return Refusal(Cause.MEMORY, "the planned GPU is not empty", True)
    if lacking in (ALONE, MEMORY):
        figures = "{} free, this pod needs {}".format(*format_sizes(card.free_mib, need.mib))
        return Refusal(Cause.MEMORY, f"the planned GPU has {figures}", True)
    if lacking == POD_LIMIT:
        message = f"the planned GPU already has the most pods allowed on one ({need.most_pods})"
        return Refusal(Cause.POD_LIMIT, message, True)
    resource = RESOURCES[lacking]
    free, wanted = max(0, card.free(lacking)), dict(need.resources)[lacking]
    show = resource.format
    figures = f"{show(free)} of {resource.noun} free, this pod needs {show(wanted)}"
    return Refusal(Cause.RESOURCE, f"the planned GPU has {figures}", True)
