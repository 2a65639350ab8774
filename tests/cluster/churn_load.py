"""The pods of a fault run, and the controller that ends and replaces them."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.cluster.harness import is_ready
from tests.cluster.harness_pods import IDLE, container, pod

# What a container sees comes back in its status, so each run of it is checked with no call to a
# kubelet that may be down. Only the shell's own commands are used, as they start no process.
_REPORT = (
    "limits=/opt/gpushare/hook/limits; { echo FILES /dev/nvidia[0-9]* /dev/infiniband/uverbs* "
    'NICS "$NCCL_IB_HCA" LIMITS; [ ! -e $limits ] || while read -r line; do echo $line; done '
    "< $limits; echo END; } > /dev/termination-log"
)


class Shape(NamedTuple):
    # How many pods, or gangs, are kept in being.
    count: int
    asks: dict[str, str]
    once: bool = False
    members: int = 1


class Team(NamedTuple):
    most_mib: int
    most_gbps: int
    guaranteed_mib: int
    borrows: bool
    shapes: dict[str, Shape]


# Each team wants more than its quota allows, and the quotas add up to more than six 16Gi GPUs.
_SHARING = {
    "owner": Team(
        most_mib=32 << 10,
        most_gbps=200,
        guaranteed_mib=32 << 10,
        borrows=False,
        shapes={
            "service": Shape(2, {"gpu-memory": "4Gi"}),
            "job": Shape(5, {"gpu-memory": "4Gi"}, once=True),
            "large": Shape(1, {"gpu-memory": "7Gi", "rdma-bandwidth": "60Gbps"}),
        },
    ),
    "borrower": Team(
        most_mib=64 << 10,
        most_gbps=700,
        guaranteed_mib=16 << 10,
        borrows=True,
        shapes={
            "service": Shape(2, {"gpu-memory": "3Gi"}),
            "job": Shape(7, {"gpu-memory": "4Gi"}, once=True),
            "wide": Shape(1, {"gpu-memory": "2Gi", "gpu-count": "2"}),
            "pair": Shape(1, {"gpu-memory": "2Gi", "second.gpushare.io/gpu-memory": "768Mi"}),
            "gang": Shape(1, {"gpu-memory": "5Gi"}, members=3),
            "whole": Shape(1, {"gpu-count": "1"}, once=True),
            "rdma": Shape(2, {"rdma-bandwidth": "150Gbps"}, once=True),
        },
    ),
}
# One on each node stays to the end, in the team that borrows nothing.
_LASTING = Shape(1, {"gpu-memory": "1Gi"})


def teams_for(card_sizes):
    """GPUs beyond six go whole to a third team, whose pods cost the machine half as much."""
    if not (spare := sorted(card_sizes)[6:]):
        return _SHARING
    whole = Shape(len(spare) + 2, {"gpu-count": "1"}, once=True)
    return _SHARING | {"whole": Team(sum(spare), 1, sum(spare) // 2, True, {"whole": whole})}


def quota_of(team, namespace):
    spec = {
        "namespaces": [namespace],
        "gpuMemory": f"{team.most_mib}Mi",
        "rdmaBandwidth": f"{team.most_gbps}Gbps",
        "guaranteed": {"gpuMemory": f"{team.guaranteed_mib}Mi"},
    }
    kind = {"apiVersion": "gpushare.io/v1alpha1", "kind": "GPUQuota"}
    return kind | {"metadata": {"name": namespace}, "spec": spec}


class Load:
    """One team's. It keeps no state but a serial number, so any request may fail or come late."""

    def __init__(self, team, namespace, nodes):
        self._team, self._namespace = team, namespace
        self._homes = {} if team.borrows else {f"on-{node}": node for node in nodes}
        self._shapes = dict.fromkeys(self._homes, _LASTING) | team.shapes
        self._serial = itertools.count(1)

    def step(self, most):
        """Deletes what has had its run, and starts at most that many pods or gangs."""
        parties = defaultdict(list)
        for found in self._namespace.pods("churn"):
            if "deletionTimestamp" not in found["metadata"]:
                labels = found["metadata"]["labels"]
                parties[labels["shape"], labels["party"]].append(found)
        present = Counter()
        for (shape, _), members in parties.items():
            if self._is_over(shape, members):
                for member in members:
                    self._namespace.delete_pod(member, wait=False)
            else:
                present[shape] += 1
        wanted = [n for n, shape in self._shapes.items() for _ in range(shape.count - present[n])]
        for name in wanted[:most]:
            for manifest in self._party(name):
                self._namespace.create(manifest)

    def _is_over(self, name, members):
        shape = self._shapes[name]
        ended = any(member["status"]["phase"] in ("Succeeded", "Failed") for member in members)
        if ended or len(members) < shape.members:
            return True
        return not shape.once and name not in self._homes and all(map(is_ready, members))

    def _party(self, name):
        shape, party = self._shapes[name], f"{name}-{next(self._serial)}"
        asks = shape.asks | ({} if self._team.borrows else {"borrow": "false"})
        if shape.members > 1:
            asks |= {"gang": party, "gang-size": str(shape.members)}
        command = ["sh", "-c", _REPORT if shape.once else f"{_REPORT}; {IDLE[2]}"]
        names = ["main", *(key.partition(".")[0] for key in asks if "/" in key)]
        home = self._homes.get(name)
        for member in range(shape.members):
            yield pod(
                f"{party}-{member}",
                annotations={k if "/" in k else f"gpushare.io/{k}": v for k, v in asks.items()},
                labels={"churn": "lasting" if home else "brief", "shape": name, "party": party},
                containers=[container(each, command) for each in names],
                restartPolicy="Never" if shape.once else "Always",
                nodeSelector={"kubernetes.io/hostname": home} if home else {},
                # A network of its own is a tenth of a pod's cost, and nothing to do with its grant.
                hostNetwork=shape.once,
                enableServiceLinks=False,
            )
