"""A cluster at one moment, from what `status` and `top` compute. It has no pod's spec."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpushare.dashboard.queue import in_order
from gpushare.dashboard.teams import Team, read_teams, team_by_namespace
from gpushare.inspect.explain import describe_request
from gpushare.inspect.status import Allowance, NodeSummary, read_status
from gpushare.inspect.top import Top, TopRow
from gpushare.kube.survey import Survey
from gpushare.model.pod import PodFacts
from gpushare.placement.explain.what_if import Reason


@dataclass(slots=True)
class PodRow:
    uid: str
    namespace: str
    name: str
    # waiting, starting, stuck, running or ending.
    state: str
    # When it was created while it waits, and then when it was granted. Seconds since 1970.
    since: float | None
    priority: int
    node: str | None = None
    problem: str | None = None
    # Only while it waits.
    asks: str | None = None
    position: int | None = None
    granted_mib: int = 0
    granted_gbps: int = 0
    uses: Sequence[TopRow] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def used_mib(self) -> int | None:
        return used_mib(self.uses)

    @property
    def idle_mib(self) -> int:
        """As `top` counts it, so a pod may be idle in one container or on one card."""
        return sum(use.granted_mib for use in self.uses if is_idle(use))

    @property
    def idle(self) -> bool:
        return any(map(is_idle, self.uses))

    @property
    def troubled(self) -> bool:
        return bool(self.problem) or any(use.over_grant or use.uncontrolled for use in self.uses)


@dataclass(frozen=True)
class Picture:
    nodes: Mapping[str, NodeSummary]
    # By namespace and name: first those that wait, in the queue's order.
    pods: Mapping[tuple[str, str], PodRow]
    teams: Mapping[str, Team]
    # By namespace: the team whose colour its pods have.
    team_of: Mapping[str, str]
    # Of pools and of Volcano's queues.
    allowances: Sequence[Allowance]
    # By node: why its use is not known.
    silent: Mapping[str, str]


def take_picture(survey: Survey, unstarted: Mapping[str, Reason], top: Top) -> Picture:
    ledger, status = survey.ledger, read_status(survey)
    placed = sorted(_placed(survey, unstarted, top), key=lambda row: (row.namespace, row.name))
    rows = [*(_waiting(pod, position) for position, pod in in_order(ledger)), *placed]
    teams = read_teams(ledger, {row.namespace for row in rows}, status.allowances)
    return Picture(
        nodes={node.name: node for node in sorted(status.nodes, key=_as_people_count)},
        pods={(row.namespace, row.name): row for row in rows},
        teams={team.id: team for team in teams},
        team_of=team_by_namespace(ledger, teams),
        allowances=[line for line in status.allowances if line.kind != "quota"],
        silent={silence.node: silence.reason for silence in top.unreachable},
    )


def is_idle(use: TopRow) -> bool:
    """As `top` counts idle grants."""
    return use.idle or use.long_idle


def used_mib(uses: Iterable[TopRow]) -> int | None:
    """None unless all of it is known."""
    amounts = [use.used_mib for use in uses]
    return sum(filter(None, amounts)) if amounts and None not in amounts else None


def _waiting(pod: PodFacts, position: int | None) -> PodRow:
    return PodRow(
        *(pod.uid, pod.namespace, pod.name, "waiting", pod.pending.created or None, pod.priority),
        problem=pod.problem,
        asks=describe_request(pod),
        position=position,
    )


def _placed(survey: Survey, unstarted: Mapping[str, Reason], top: Top) -> Iterator[PodRow]:
    uses = defaultdict(list)
    for use in top.containers:
        uses[use.namespace, use.pod, use.node].append(use)
    for pod in survey.ledger.pods.values():
        if not pod.node or not (pod.asks or pod.grant):
            continue
        row = PodRow(pod.uid, pod.namespace, pod.name, "running", None, pod.priority, pod.node)
        row.problem, row.uses = pod.problem, uses.get((pod.namespace, pod.name, pod.node), ())
        if pod.grant:
            row.since = pod.grant.time.timestamp()
            row.granted_mib = sum(pod.grant.gpu_use().values())
            row.granted_gbps = sum(pod.grant.nic_use().values())
        if pod.terminating:
            row.state = "ending"
        elif reason := unstarted.get(pod.uid):
            if reason.cause == "starting":
                row.state = "starting"
            else:
                row.state, row.problem = "stuck", row.problem or reason.message
        yield row


def _as_people_count(node: NodeSummary) -> str:
    """gpu-2 comes before gpu-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), node.name)
