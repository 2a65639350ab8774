"""Why the queue keeps a pod waiting, and who is ahead of it."""

from contextlib import ExitStack

from gpushare.model.pod import PodFacts
from gpushare.placement.evaluation import Evaluation
from gpushare.placement.explain.node_filters import host_obstacle
from gpushare.placement.fairness.assigning import admits, largest_first, one_by_one
from gpushare.placement.fairness.charges import quota_refusal
from gpushare.placement.fairness.order import Party, party_of, rank
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Cause, Refusal, summarise
from gpushare.placement.waiting import Stage

SET_ASIDE = Refusal(Cause.ORDER, "the room is set aside for a pod that has waited longer")
KEPT = Refusal(
    Cause.ORDER, "the room is kept briefly for the replacement of a pod that its node failed"
)
NOT_ITS_TURN = Refusal(Cause.ORDER, "its gang waits for its turn")
_BEHIND = Refusal(Cause.ORDER, "what is left of its quota goes to pods that are ahead of it")


def gate_refusal(ledger: Ledger, pod: PodFacts) -> Refusal:
    """Why it is behind gpushare's gate."""
    if pod.gang:
        return gang_refusal(ledger, pod, party_of(ledger, pod)) or NOT_ITS_TURN
    with ledger.without(pod.uid):
        return quota_refusal(ledger, [pod]) or _BEHIND


def ahead_of(ledger: Ledger, pod: PodFacts) -> list[PodFacts]:
    """The waiting pods that come first, in order, as things stand.

    Left out are those of other quotas while either waits for its quota, and gangs that lack pods.
    """

    def quotas(waiting: PodFacts) -> set[str]:
        return {quota.name for quota in ledger.usage.quotas_over(waiting.namespace)}

    party = party_of(ledger, pod) or [pod]
    own, capped = rank(ledger, party), quota_refusal(ledger, party)
    ahead = []
    for key, line in ledger.lines.lines():
        first = line[0]
        if key.stage is Stage.ASIDE or (first.gang and first.gang == pod.gang):
            continue
        rivals = party_of(ledger, first)
        if rivals and (
            quotas(first) & quotas(pod) or not (capped or quota_refusal(ledger, rivals))
        ):
            ranks = (rank(ledger, rivals if first.gang else [other]) for other in line)
            ahead += [(r, other) for r, other in zip(ranks, line, strict=True) if r < own]
    return [other for _, other in sorted(ahead, key=lambda entry: entry[0])]


def gang_refusal(ledger: Ledger, pod: PodFacts, party: Party) -> Refusal | None:
    """Why the party of this member cannot start. An empty party is a gang with too few members."""
    assert pod.gang and pod.request and pod.request.gang
    name, book = f'gang "{pod.gang[1]}"', ledger.lines
    if not party:
        size = pod.request.gang.size
        has = max(1, size - book.lacking(pod.gang) + len(book.members(pod.gang)))
        return Refusal(Cause.GANG, f"{name} has {min(has, size)} of the {size} pods it needs")
    nodes = list(ledger.nodes)
    with ExitStack() as trials:
        trials.enter_context(ledger.trial(remove=[member.uid for member in party]))
        if refusal := quota_refusal(ledger, party):
            return refusal
        placed = {found.pod.uid for found in one_by_one(ledger, party, lambda _: nodes, trials)}
        if len(placed) == len(party):
            return None
        left_out = next(m for m in largest_first(party) if m.uid not in placed)
        text = f"{name} needs room for {len(party)} at once, and has it for {len(placed)}"
        return Refusal(Cause.GANG, text + _nearest_miss(ledger, left_out))


def _nearest_miss(ledger: Ledger, pod: PodFacts) -> str:
    evaluation, refusals = Evaluation(ledger, pod), {}
    for node, state in ledger.nodes.items():
        if state.facts.inventory and admits(ledger, pod, node):
            if refusal := evaluation.refusal(node):
                refusals[node] = refusal
            elif obstacle := host_obstacle(pod, state):
                return f". Then: {obstacle.message}"
    nearest = max(summarise(refusals).values(), key=lambda r: r.resolvable, default=None)
    return f". Then: {nearest.message}" if nearest else ""
