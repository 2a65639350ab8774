"""Which kinds of card a request could ever be given."""

from gpushare.model.request import ContainerRequest
from gpushare.placement.ledger import Ledger
from gpushare.placement.pools import PoolAccess


def eligible_cards(
    ledger: Ledger, namespace: str, container_request: ContainerRequest
) -> set[tuple[str, int]]:
    """Models and offered MiB, by model and pool, whatever their health or present use.

    While a namespace's pools cannot be known, any card might turn out to be eligible.
    """
    access = PoolAccess(ledger, namespace)
    return {
        kind
        for zone, kind in ledger.cards_by_zone
        if (access.blocked or access.allows(zone)) and container_request.allows(kind[0])
    }
