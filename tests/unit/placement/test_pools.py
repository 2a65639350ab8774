import pytest

from gpushare.model.node import NamespaceFacts
from gpushare.placement.cards import eligible_cards
from gpushare.placement.decide import choose
from gpushare.placement.pools import pool_refusal
from tests.unit.placement.builders import GI, ask, cluster, gpu, node, pod, pool, refusal

NODES = [
    node("a", gpu(80, "H100"), labels={"rack": "a"}),
    node("b", gpu(40, "A100", unavailable="lost"), 16, labels={"rack": "b"}),
    node("c", 16),
]
BY_LABEL = {"matchLabels": {"dept": "ml"}}


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        ([], "abc"),
        ([pool("lab", "a")], "a"),
        ([pool("lab", "a", spillOver=True)], "abc"),
        ([pool("lab", "a"), pool("annex", "b")], "ab"),
        ([pool("lab", "a"), pool("annex", "b", spillOver=True)], "abc"),
        ([pool("lab", "a", namespaces=["other"])], "bc"),
        ([pool("lab", "a", namespaces=["other"]), pool("ours", "a")], "a"),
        ([pool("lab", "a", spillOver=True), pool("theirs", "b", namespaces=["other"])], "ac"),
        ([pool("lab", "nowhere")], ""),
        ([pool("lab", "nowhere", spillOver=True)], "abc"),
        ([pool("lab", "a", spillOver="yes")], ""),
        ([pool("lab", "a", spillOver="yes", namespaces=["other"])], "bc"),
        ([pool("lab", "a", namespaceSelector=BY_LABEL)], ""),
        ([pool("lab", "a", namespaceSelector=BY_LABEL), NamespaceFacts("team")], "bc"),
        (
            [pool("lab", "a", namespaceSelector=BY_LABEL), NamespaceFacts("team", {"dept": "ml"})],
            "a",
        ),
    ],
)
@pytest.mark.parametrize("nodes_first", [True, False])
def test_a_namespace_runs_only_where_its_pools_allow(policy, allowed, nodes_first):
    ledger = cluster(*(NODES + policy if nodes_first else policy + NODES))
    assert sorted(choose(ledger, pod(4), ["a", "b", "c"]).ranking()) == list(allowed)
    assert [n for n in "abc" if pool_refusal(ledger, "team", n) is None] == list(allowed)


def test_a_pool_that_matches_no_node_says_so():
    found = refusal(cluster(*NODES, pool("lab", "nowhere")), pod(4))
    assert found.message == 'this namespace runs only in pool "lab", which matches no node'


def test_pools_are_named_in_refusals_only_while_they_are_few():
    def reason(count):
        nodes = [node(f"n{i}", 16, labels={"rack": f"r{i}"}) for i in range(count)]
        pools = [pool(f"p{i}", f"r{i}", namespaces=["other"]) for i in range(count)]
        return refusal(cluster(*nodes, *pools), pod(4)).message

    assert reason(1) == 'set aside for pool "p0"'
    assert reason(20) == "set aside for the pools of other namespaces"


def test_relabelling_a_node_or_deleting_a_pool_takes_effect():
    ledger = cluster(*NODES, pool("lab", "a"))
    assert choose(ledger, pod(4), ["c"]).best is None
    ledger.set_node(node("c", 16, labels={"rack": "a"}))
    assert choose(ledger, pod(4), ["b", "c"]).ranking() == ["c"]
    ledger.remove_pool("lab")
    assert choose(ledger, pod(4), ["b"]).best == "b"


def test_eligible_cards_go_by_pool_and_model_whatever_their_health():
    ledger = cluster(*NODES, pool("lab", "b"))
    assert eligible_cards(ledger, "team", ask(4)) == {("A100", 40 * GI), ("Tesla T4", 16 * GI)}
    assert eligible_cards(ledger, "other", ask(4, models=("A100", "H100"))) == {("H100", 80 * GI)}
    ledger.remove_node("b")
    assert eligible_cards(ledger, "team", ask(4)) == set()
