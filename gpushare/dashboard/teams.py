"""Teams: each quota is one, and so is each namespace that no quota includes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpushare.inspect.status import Allowance
from gpushare.placement.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Team:
    # quota/NAME or namespace/NAME.
    id: str
    # Those with pods that ask.
    namespaces: Sequence[str]
    # As `status` has them. A namespace has none.
    allowances: Sequence[Allowance]


def read_teams(
    ledger: Ledger, namespaces: Collection[str], allowances: Iterable[Allowance]
) -> list[Team]:
    """Quotas come first."""
    members: dict[str, list[str]] = {f"quota/{name}": [] for name in sorted(ledger.quotas)}
    for namespace in sorted(namespaces):
        quotas = [f"quota/{quota.name}" for quota in ledger.usage.quotas_over(namespace)]
        for team in quotas or [f"namespace/{namespace}"]:
            members.setdefault(team, []).append(namespace)
    lines = defaultdict(list)
    for line in allowances:
        lines[f"{line.kind}/{line.name}"].append(line)
    return [Team(team, names, lines[team]) for team, names in members.items()]


def team_by_namespace(ledger: Ledger, teams: Iterable[Team]) -> Mapping[str, str]:
    """Of several quotas the narrowest, so that one over the whole company hides no team."""
    breadth = Counter(
        f"quota/{quota.name}"
        for namespace in ledger.namespaces
        for quota in ledger.usage.quotas_over(namespace)
    )
    widest_first = sorted(teams, key=lambda team: (breadth[team.id], team.id), reverse=True)
    return {namespace: team.id for team in widest_first for namespace in team.namespaces}
