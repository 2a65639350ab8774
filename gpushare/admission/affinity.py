"""States a pod's models, size and pools as node affinity, since autoscalers call no extender.

The first terms describe a node worth buying. The last ones let every running node through, so the
extender still judges it by the pools of the moment, and gives its own reasons. Karpenter tries
terms in order. Cluster Autoscaler takes any, so ``strict`` leaves out the one for running nodes.
"""

import hashlib
from contextlib import suppress
from functools import reduce
from itertools import product

import orjson

from gpushare.admission.findings import Json
from gpushare.admission.pods import annotations_of, branch
from gpushare.model import names
from gpushare.model.cards import labels
from gpushare.model.cards.names import split_exclusions
from gpushare.model.objects import Pod
from gpushare.model.pod import PodFacts
from gpushare.model.request import Request
from gpushare.model.selector import Selector
from gpushare.placement.ledger import Ledger
from gpushare.placement.usage import is_member

# Any one of the lists, and all the requirements in that one.
Alternatives = list[list[Json]]

_ANY_NODE: Alternatives = [[]]
_MOST_TERMS = 16
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
# A node to come has no name yet, and Karpenter passes over a pod that mentions this label.
_HOSTNAME = "kubernetes.io/hostname"


def add_affinity(pod: Pod, request: Request, ledger: Ledger, namespace: str, strict: bool) -> None:
    own = _terms_of(pod)
    if own and all(term.get("matchFields") or not term.get("matchExpressions") for term in own):
        # It is tied to nodes by name, so no new node would help.
        return
    pools = _pool_alternatives(ledger, namespace)
    wanted = reduce(_both, _card_alternatives(request), pools)
    running = [_requirement(labels.SURVEYED, "Exists")]
    if any(c.names_its_cards for c in request.containers):
        # No node to come has a card with one of those UUIDs.
        wanted = [running]
    elif wanted == _ANY_NODE:
        return
    else:
        wanted = [*filter(_is_possible, wanted), [_requirement(labels.CARD_MIB, "DoesNotExist")]]
        if not strict:
            wanted.append(running)
        elif pools != _ANY_NODE:
            branch(pod, "metadata", "labels")[names.POOLS_DIGEST] = _digest(pools)
    # An empty term of the pod's own matches no node, and must not come to match some.
    kept = [term for term in own if any(term.values())] or [{}]
    terms = [
        term | {"matchExpressions": _joined(term.get("matchExpressions") or [], ours)}
        for ours, term in product(wanted, kept)
    ]
    branch(pod, "spec", "affinity", "nodeAffinity", _REQUIRED)["nodeSelectorTerms"] = terms
    record = {"version": 1, "own": own, "result": _digest(terms)}
    annotations_of(pod)[names.AFFINITY] = orjson.dumps(record, option=orjson.OPT_SORT_KEYS).decode()


def remove_affinity(pod: Pod) -> None:
    """Restores the pod's own terms, unless somebody has changed them since they were joined."""
    ((pod.get("metadata") or {}).get("labels") or {}).pop(names.POOLS_DIGEST, None)
    with suppress(ValueError, LookupError, TypeError):
        record = orjson.loads(annotations_of(pod)[names.AFFINITY])
        if record["version"] == 1 and record["result"] == _digest(_terms_of(pod)):
            affinity = pod["spec"]["affinity"]["nodeAffinity"]
            if own := [dict(term) for term in record["own"]]:
                affinity[_REQUIRED]["nodeSelectorTerms"] = own
            else:
                del affinity[_REQUIRED]


def outdated_affinity(ledger: Ledger, pod: PodFacts) -> str | None:
    """Why strict affinity may keep a waiting pod off nodes that it is now allowed."""
    written = pod.labels.get(names.POOLS_DIGEST)
    if written is None or written == _digest(_pool_alternatives(ledger, pod.namespace)):
        return None
    return (
        "its node affinity names the pools as they were when it was created, and Kubernetes "
        "does not let that change: delete the pod and create it again"
    )


def _terms_of(pod: Pod) -> list[Json]:
    affinity = (pod["spec"].get("affinity") or {}).get("nodeAffinity") or {}
    return (affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms") or []


def _card_alternatives(request: Request) -> list[Alternatives]:
    """All of these must hold."""
    conditions: list[Alternatives] = []
    exclusions: list[Alternatives] = []
    for container in request.containers:
        wanted, excluded = split_exclusions(container.gpu_models)
        if wanted:
            conditions.append([_has_labels(model, "Exists") for model in wanted])
        for model in excluded:
            lacks_one = [[requirement] for requirement in _has_labels(model, "DoesNotExist")]
            exclusions.append([*lacks_one, [_requirement(labels.SEVERAL_MODELS, "Exists")]])
    if mib := max(c.gpu_memory_mib or 0 for c in request.containers):
        conditions.append([[_requirement(labels.CARD_MIB, "Gt", str(mib - 1))]])
    if request.names_compute:
        conditions.append([[_requirement(names.NODE_COMPUTE, "In", "true")]])
    return conditions + exclusions


def _has_labels(model: str, operator: str) -> list[Json]:
    return [_requirement(key, operator) for key in labels.model_labels(model)]


def _is_possible(requirements: list[Json]) -> bool:
    ours = (r for r in requirements if r["key"].startswith(labels.MODEL_PREFIX))
    return not any(opposite(requirement) in requirements for requirement in ours)


def _pool_alternatives(ledger: Ledger, namespace: str) -> Alternatives:
    own: Alternatives = []
    in_no_pool, spills = _ANY_NODE, False
    for _, pool in sorted(ledger.pools.items()):
        member = is_member(pool.members, namespace, ledger.namespaces)
        if member is None or pool.problem:
            return _ANY_NODE
        requirements = requirements_of(pool.nodes)
        usable = [r for r in requirements if r["key"] != _HOSTNAME]
        if member:
            own.append(usable)
            spills |= pool.spill_over
        elif usable == requirements:
            outside = [[opposite(r)] for r in requirements]
            in_no_pool = _both(in_no_pool, outside)
    allowed = in_no_pool if spills or not own else []
    allowed = [*own, *allowed]
    return _ANY_NODE if [] in allowed or len(allowed) > _MOST_TERMS else allowed


def requirements_of(selector: Selector) -> list[Json]:
    equal = [_requirement(key, "In", value) for key, value in sorted(selector.match_labels.items())]
    return equal + [_requirement(r.key, r.operator, *r.values) for r in selector.match_expressions]


def opposite(requirement: Json) -> Json:
    return requirement | {"operator": _OPPOSITE[requirement["operator"]]}


def _requirement(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def _both(first: Alternatives, second: Alternatives) -> Alternatives:
    """Only the first if that would take too many terms: asking for less shuts nothing out."""
    if len(first) * len(second) > _MOST_TERMS:
        return first
    return [_joined(one, other) for one, other in product(first, second)]


def _joined(first: list[Json], second: list[Json]) -> list[Json]:
    return first + [requirement for requirement in second if requirement not in first]


def _digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
