"""Compute in status, explain, doctor and the scheduler's metrics."""

from dataclasses import replace

import pytest

from gpushare.inspect.doctor import examine
from gpushare.inspect.status import read_status
from gpushare.kube.survey import Survey
from gpushare.model import names
from gpushare.model.installation import Installation
from gpushare.model.inventory import Gpu, Inventory
from gpushare.scheduler.metrics import compute_metrics
from tests.unit.inspect.test_doctor import OPTED_IN, SOUND, machine
from tests.unit.inspect.test_explain import manifest, told
from tests.unit.inspect.test_status import drawn
from tests.unit.placement.builders import cluster, node, place, pod, running
from tests.unit.placement.test_compute import dividing, share

LABELLED = OPTED_IN | {names.NODE_COMPUTE: "true"}


def busy():
    """Card 0 has two controlled pods, and card 1 a pod from before control was turned on."""
    ledger = cluster(dividing(node("a", 16, 16)), running("a/1", 15, name="old"))
    place(ledger, pod(share(60, 80, "critical", gi=2), name="server"))
    place(ledger, pod(4, name="plain"))
    return ledger


def test_status_shows_what_each_pod_books_and_what_a_card_can_promise():
    text = drawn(read_status(Survey(Installation(), busy())))
    assert (
        "team/server 2Gi (compute 60%, at most 80%, critical), team/plain 4Gi (compute 25%), "
        "15% of compute free\n"
    ) in text
    assert "team/old 15Gi, no compute guarantees: 1 pod not controlled\n" in text
    plain = cluster(node("a", 16), running("a/0", 4))
    assert "compute" not in drawn(read_status(Survey(Installation(), plain)))


def test_metrics_cover_only_nodes_that_divide_it():
    ledger = busy()
    ledger.set_node(node("b", 16))
    booked, offered = (
        {sample.labels["gpu"]: sample.value for sample in family.samples}
        for family in compute_metrics(ledger)
    )
    assert (booked, offered) == ({"a/0": 0.85, "a/1": 0}, {"a/0": 0.15, "a/1": 0})


def test_explain_names_what_would_fit_and_who_is_in_the_way():
    ledger = busy()
    answer = told(manifest(share(50, gi=2)), ledger.nodes["a"].facts, *ledger.pods.values())
    assert answer.cause == "compute"
    assert answer.remedies[0] == "Ask for at most 15% of compute, which fits now"
    assert answer.remedies[1].startswith("Wait for team/")


def test_explain_says_that_no_node_divides_it():
    answer = told(manifest(share(50)), node("a", 16))
    assert (answer.cause, answer.asks) == ("no-compute", "1Gi on 1 GPU and compute (50%)")
    assert "gpushare.io/compute=true" in answer.remedies[0]


@pytest.mark.parametrize(
    ("enabled", "labels", "compute", "uncontrolled", "result", "words"),
    [
        (True, LABELLED, "ready", None, "ok", "divided on 1 node"),
        (True, OPTED_IN, None, None, "warning", "no GPU node divides compute"),
        (False, LABELLED, None, None, "warning", "has no effect on a"),
        (True, LABELLED, None, None, "fault", "its agent has not said"),
        (True, LABELLED, "no arbiter", None, "fault", "no arbiter"),
        (True, LABELLED, "ready", "no marks", "warning", "offers no compute guarantees: no marks"),
    ],
)
def test_doctor_checks_the_value_the_label_and_the_agent(
    enabled, labels, compute, uncontrolled, result, words
):
    resource = machine(labels)
    card = Gpu("GPU-0", 0, "T4", 16384, uncontrolled=uncontrolled)
    resource["metadata"]["annotations"][names.INVENTORY] = Inventory(
        (card,), compute=compute
    ).to_json()
    evidence = replace(SOUND, installation=Installation(compute=enabled), nodes=[resource])
    (found,) = (finding for finding in examine(evidence) if finding.check == "compute")
    assert found.result == result
    assert words in found.message
