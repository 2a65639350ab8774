"""What the page is given to show, from a ledger."""

from dataclasses import replace

import pytest

from gpushare.dashboard.filters import PageFilter
from gpushare.dashboard.picture import take_picture
from gpushare.dashboard.summary import summarise_picture
from gpushare.dashboard.views import gpus_view, node_view, pods_view
from gpushare.inspect.top import Silence, Top, TopRow
from gpushare.kube.survey import Survey
from gpushare.model.installation import Installation
from gpushare.model.node import NamespaceFacts
from gpushare.model.pod import Pending
from gpushare.model.request import GangRequest
from gpushare.placement.explain.what_if import Reason
from gpushare.placement.fairness.reasons import ahead_of
from tests.unit.placement.builders import GI, cluster, gpu, node, pod, quota, running

NAMESPACES = [NamespaceFacts(name) for name in ("nlp", "web", "guest")]


def use(pod, card, granted, used, **fields):
    namespace, name = pod.split("/")
    used_mib = None if used is None else used * GI
    where = card.split("/")[0], card, 0
    return TopRow(
        namespace, name, "c0", *where, granted * GI, used_mib, 0, used == 0, False, **fields
    )


def picture(*objects, uses=(), silent=(), unstarted=None):
    survey = Survey(Installation(), cluster(*NAMESPACES, *objects))
    return take_picture(survey, unstarted or {}, Top(uses, silent))


@pytest.fixture
def shown():
    return picture(
        node("gpu-10", gpu(80, "NVIDIA H100")),
        node("gpu-2", 16, gpu(unavailable="XID 79")),
        node("gpu-3", 16),
        quota("research", namespaces=["nlp"], gpuMemory="90Gi", guaranteed={"gpuMemory": "30Gi"}),
        quota("all", namespaces=["nlp", "web"], gpuMemory="200Gi"),
        running("gpu-10/0", 40, "NVIDIA H100", namespace="nlp", name="train"),
        running("gpu-10/0", 8, "NVIDIA H100", namespace="web", name="chat"),
        running("gpu-2/0", 4, namespace="guest", name="notebook"),
        running("gpu-3/0", 16, namespace="web", name="broken"),
        pod(70, namespace="nlp", name="large"),
        uses=[
            use("nlp/train", "gpu-10/0", 40, 30),
            use("web/chat", "gpu-10/0", 8, None),
            use("guest/notebook", "gpu-2/0", 4, 0),
        ],
        silent=[Silence("gpu-3", "no answer")],
        unstarted={"broken": Reason("container", "ImagePullBackOff")},
    )


def test_a_pod_has_the_colour_of_its_narrowest_quota_and_counts_for_each(shown):
    assert shown.team_of == {
        "nlp": "quota/research",
        "web": "quota/all",
        "guest": "namespace/guest",
    }
    teams = {team["id"]: team for team in summarise_picture(shown)["teams"]}
    assert (teams["quota/all"]["pods"].granted_mib, teams["quota/all"]["coloured_mib"]) == (
        64 * GI,
        24 * GI,
    )
    (line,) = teams["quota/research"]["allowances"]
    assert (line.guaranteed, line.used, line.borrowed, line.limit) == (
        30 * GI,
        40 * GI,
        10 * GI,
        90 * GI,
    )


def test_use_that_is_unknown_is_neither_idle_nor_zero(shown):
    totals = summarise_picture(shown)["pods"]
    assert (totals.granted_mib, totals.measured_mib, totals.used_mib) == (68 * GI, 44 * GI, 30 * GI)
    assert (totals.idle, totals.idle_mib) == (1, 4 * GI)
    (card,) = node_view(PageFilter(shown), shown.nodes["gpu-10"])["gpus"]
    assert [holder["used_mib"] for holder in card["pods"]] == [30 * GI, None]


@pytest.mark.parametrize(("seconds", "idle"), [(None, False), (20, False), (7200, True)])
def test_a_pod_that_holds_memory_is_idle_once_it_has_run_nothing_for_long(seconds, idle):
    held = use("web/lab", "a/0", 4, 3, idle_seconds=seconds)
    shown = picture(node("a", 16), running("a/0", 4, namespace="web", name="lab"), uses=[held])
    assert summarise_picture(shown)["pods"].idle == idle


def test_a_grant_that_top_calls_idle_counts_though_its_pod_is_busy_elsewhere():
    uses = [use("web/lab", "a/0", 8, 7), replace(use("web/lab", "a/0", 4, 0), container="c1")]
    shown = picture(node("a", 16), running("a/0", 12, namespace="web", name="lab"), uses=uses)
    assert summarise_picture(shown)["pods"].idle_mib == 4 * GI
    assert [pod.name for pod in PageFilter(shown, only="idle").pods()] == ["lab"]


def test_a_new_pod_of_the_same_name_elsewhere_does_not_get_the_old_ones_use():
    moved = running("b/0", 4, namespace="web", name="db-0")
    shown = picture(node("b", 16), moved, uses=[use("web/db-0", "a/0", 4, 0)])
    assert shown.pods["web", "db-0"].used_mib is None


@pytest.mark.parametrize(
    ("asked", "nodes", "pods"),
    [
        ({}, "gpu-2 gpu-3 gpu-10", "large notebook train broken chat"),
        ({"search": " TRAIN  nlp"}, "gpu-10", "train"),
        ({"search": "gpu-3"}, "gpu-3", "broken"),
        ({"search": "research"}, "gpu-10", "large train"),
        ({"search": ".*"}, "", ""),
        ({"team": "quota/all"}, "gpu-3 gpu-10", "large train broken chat"),
        ({"team": "quota/gone"}, "", ""),
        ({"search": "t4", "team": "quota/all"}, "gpu-3", ""),
        ({"model": "NVIDIA H100"}, "gpu-10", "large train chat"),
        ({"only": "idle"}, "gpu-2", "notebook"),
        ({"only": "trouble"}, "gpu-2 gpu-3", "broken"),
        ({"only": "room", "model": "Tesla T4"}, "gpu-2", "large notebook broken"),
    ],
)
def test_search_and_filters(shown, asked, nodes, pods):
    chosen = PageFilter(shown, **asked)
    assert [node.name for node in chosen.nodes()] == nodes.split()
    assert [pod.name for pod in chosen.pods()] == pods.split()


def test_only_the_rows_on_show_are_sent_but_the_map_has_every_node(shown):
    view = gpus_view(PageFilter(shown, only="trouble"), 1, lambda _: None)
    assert (view["total"], len(view["nodes"])) == (2, 1)
    assert view["map"] == [
        ("gpu-2", 12, True, True),
        ("gpu-3", 100, False, True),
        ("gpu-10", 60, False, False),
    ]
    most_unused = pods_view(PageFilter(shown), 2, "unused")["pods"]
    assert [pod["name"] for pod in most_unused] == ["train", "notebook"]


def test_the_queue_is_in_the_order_that_explain_gives():
    def waits(name, created, namespace="guest", gates=(), gang=None, **fields):
        made = pod(12, namespace=namespace, name=name, pending=Pending(created, gates), **fields)
        return replace(made, request=replace(made.request, gang=gang))

    last = waits("last", 9, "web")
    objects = [
        *(node("a", 16), running("a/0", 8, namespace="web"), last),
        *(waits("old", 2), waits("new", 5), waits("urgent", 8, priority=1)),
        *(waits(f"pair-{n}", 3 + n / 2, gang=GangRequest("pair", 2)) for n in range(2)),
        *(waits("lone", 1, gang=GangRequest("trio", 3)), waits("kueue's", 0, gates=("kueue",))),
    ]
    rows = [row for row in picture(*objects).pods.values() if not row.node]
    ahead = [other.name for other in ahead_of(cluster(*NAMESPACES, *objects), last)]
    assert ahead == ["urgent", "old", "pair-0", "pair-1", "new"]
    assert [(row.position, row.name) for row in rows] == [
        *enumerate([*ahead, "last"], 1),
        *((None, "kueue's"), (None, "lone")),
    ]
