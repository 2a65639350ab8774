"""The page's search and filters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gpushare.dashboard.picture import Picture, PodRow
from gpushare.dashboard.summary import is_troubled
from gpushare.inspect.status import NodeSummary


@dataclass(frozen=True)
class PageFilter:
    """Each word must be somewhere in a name. What is empty lets everything through."""

    picture: Picture
    search: str = ""
    team: str = ""
    model: str = ""
    # room, idle or trouble.
    only: str = ""

    def pods(self) -> list[PodRow]:
        return [pod for pod in self.picture.pods.values() if self.takes_pod(pod)]

    def nodes(self) -> list[NodeSummary]:
        return [node for node in self.picture.nodes.values() if self._takes_node(node)]

    def takes_pod(self, pod: PodRow) -> bool:
        if self.team and pod.namespace not in self._namespaces:
            return False
        if (self.only == "idle" and not pod.idle) or (self.only == "trouble" and not pod.troubled):
            return False
        if self.model and pod.node and (pod.namespace, pod.name) not in self._on_model:
            return False
        if not self._words:
            return True
        team = self.picture.team_of[pod.namespace].partition("/")[2]
        return self._finds(f"{pod.key} {pod.node or ''} {team} {pod.state}")

    def names_node(self, node: NodeSummary) -> bool:
        """Whether the search finds the node itself, rather than a pod on it."""
        devices = (f"{gpu.model} {gpu.uuid}" for gpu in node.gpus)
        return not self._words or self._finds(" ".join((node.name, *node.pools, *devices)))

    def _takes_node(self, node: NodeSummary) -> bool:
        if self.model and all(gpu.model != self.model for gpu in node.gpus):
            return False
        if self.only == "room" and not node.largest_fit_mib:
            return False
        by_pods = self.team or self.only == "idle"
        by_pods = by_pods or (self.only == "trouble" and not is_troubled(node))
        if not self.names_node(node):
            return any(map(self.takes_pod, self._pods_on(node)))
        return not by_pods or any(map(self.without_search.takes_pod, self._pods_on(node)))

    def _pods_on(self, node: NodeSummary) -> Iterator[PodRow]:
        for holders in [gpu.pods for gpu in node.gpus] + [nic.pods for nic in node.nics]:
            for holder in holders:
                if pod := self.picture.pods.get((holder.namespace, holder.pod)):
                    yield pod

    def _finds(self, text: str) -> bool:
        text = text.lower()
        return all(word in text for word in self._words)

    @cached_property
    def without_search(self) -> "PageFilter":
        return PageFilter(self.picture, "", self.team, self.model, self.only)

    @cached_property
    def _words(self) -> list[str]:
        return self.search.lower().split()

    @cached_property
    def _namespaces(self) -> set[str]:
        team = self.picture.teams.get(self.team)
        return set(team.namespaces) if team else set()

    @cached_property
    def _on_model(self) -> set[tuple[str, str]]:
        gpus = (gpu for node in self.picture.nodes.values() for gpu in node.gpus)
        return {(h.namespace, h.pod) for gpu in gpus if gpu.model == self.model for h in gpu.pods}
