"""The waiting pods in the queue's order."""

from gpushare.model.pod import GangKey, PodFacts
from gpushare.placement.fairness.order import Rank, parties_of, rank
from gpushare.placement.ledger import Ledger
from gpushare.placement.waiting import Stage, age


def in_order(ledger: Ledger) -> list[tuple[int | None, PodFacts]]:
    """Each with its place, from 1. Last, with none, come the pods that the queue passes over:
    another scheduler's, those behind another's gate, and gangs that lack members.
    """
    ranks: dict[str, Rank] = {}
    gangs: set[GangKey] = set()
    for key, line in ledger.lines.lines():
        for pod in line if key.stage is not Stage.ASIDE else ():
            if pod.gang:
                gangs.add(pod.gang)
            else:
                ranks[pod.uid] = rank(ledger, [pod])
    for gang in gangs:
        for party in parties_of(ledger, gang):
            ranks |= dict.fromkeys((member.uid for member in party), rank(ledger, party))
    waiting = sorted(ledger.waiting(), key=age)
    queued = sorted((pod for pod in waiting if pod.uid in ranks), key=lambda pod: ranks[pod.uid])
    return [*enumerate(queued, 1), *((None, pod) for pod in waiting if pod.uid not in ranks)]
