"""Compute as people type it, for gpushare and for other tools."""

import json

import pytest

from gpushare.admission.check.objects import check_document
from gpushare.admission.jobs import mutate_job
from gpushare.admission.settings import AdmissionSettings
from gpushare.cli.main import main
from gpushare.model.cards.compute import ComputeRequest
from gpushare.model.names import NODE_COMPUTE, VOLCANO_GROUP
from gpushare.model.queue import PodGroup
from tests.unit.admission.builders import MIXED, ask, cluster, container, pod, review
from tests.unit.placement.test_compute import dividing

DIVIDED = cluster(("Tesla T4", 15000))
DIVIDED.set_node(dividing(DIVIDED.nodes["n0"].facts))
DIVIDED.queues.set_group(PodGroup("team", "ring", min_member=2))
DIVIDED.queues.set_group(PodGroup("team", "one"))
HAMI = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000"}
VOLCANO = {"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "3000"}
CORES = "nvidia.com/gpucores"


def sent(resource, **settings):
    return review(resource, **{"ledger": DIVIDED, "compute": True, "translate": True} | settings)


def typed(**values):
    return sent(pod(ask(**{"gpu_memory": "4Gi"} | values)))


def computes(outcome):
    return [c.compute for c in outcome.request.containers]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        *(({"compute": text}, ComputeRequest(30)) for text in ("30%", " 30 % ", "0.3", "30.0%")),
        ({"compute": "100%", "compute_limit": "100%"}, ComputeRequest(100, 100)),
        ({"compute_limit": ".07"}, ComputeRequest(limit_percent=7)),
        ({"compute_class": "BestEffort"}, ComputeRequest(compute_class="best-effort")),
        ({"compute_class": "Critical"}, ComputeRequest(compute_class="critical")),
    ],
)
def test_it_is_read(values, expected):
    outcome = typed(**values)
    assert (computes(outcome), outcome.warnings) == ([expected], [])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"compute": "30"}, "did you mean 30%?"),
        ({"compute": "1"}, "write 1%, or 100%"),
        ({"compute": "12.5%"}, "write 12% or 13%"),
        ({"compute": "0.5%"}, "write 1%"),
        ({"compute": "150%"}, "up to 100%"),
        ({"compute": "0"}, "best-effort"),
        ({"compute_limit": "0%"}, "remove the key"),
        *(({"compute": text}, "such as 30%") for text in ("", "300m", "-5%", "true", "9" * 5000)),
        ({"compute": 30}, "only strings"),
        ({"compute_class": "high"}, "critical, normal or best-effort"),
        ({"gpucores": "30%"}, "did you mean gpushare.io/compute?"),
        ({"computeLimit": "30%"}, "did you mean gpushare.io/compute-limit?"),
        ({"compute": "60%", "compute_limit": "50%"}, 'more than the cap of "50%"'),
        ({"compute": "5%", "compute_class": "best-effort"}, "guaranteed nothing"),
        ({"compute": "30%", "gpu_count": "2"}, "has several GPUs"),
        ({"compute_limit": "30%", "rdma_bandwidth": "100"}, "has RDMA"),
        ({"compute_class": "critical", "gang": "ring", "gang_size": "2"}, "is in a gang"),
        ({"compute_limit": "30%", "gpu_memory": "100%"}, "ask for part of a GPU"),
    ],
)
def test_a_mistake_is_named(values, words):
    assert words in typed(**values).refusal


def test_it_belongs_to_one_container_which_must_have_a_gpu():
    two = container(), container("side")
    both = ask(gpu_memory="4Gi") | ask("side", gpu_memory="2Gi", compute="10%")
    assert computes(sent(pod(both, *two))) == [None, ComputeRequest(10)]
    astray = ask(compute="10%") | ask("side", gpu_memory="2Gi")
    assert "as in NAME.gpushare.io/compute" in sent(pod(astray, *two)).refusal


def test_a_whole_gpu_needs_no_guarantee_and_a_zero_turns_it_off_with_the_gpu():
    whole = typed(gpu_memory="100%", compute="30%")
    assert computes(whole) == [None]
    assert "no effect" in whole.warnings[0]
    assert typed(gpu_memory="0", compute="30%").request is None


@pytest.mark.parametrize(("enabled", "words"), [(False, "compute.enabled"), (True, "label")])
def test_it_is_told_that_no_node_divides_compute(enabled, words):
    outcome = sent(pod(ask(gpu_memory="4Gi", compute="30%")), ledger=MIXED, compute=enabled)
    assert computes(outcome) == [ComputeRequest(30)]
    (warning,) = outcome.warnings
    assert words in warning


def test_an_autoscaler_is_told_to_buy_a_node_that_divides_it():
    def first_term(outcome):
        (required,) = outcome.spec["affinity"]["nodeAffinity"].values()
        return required["nodeSelectorTerms"][0]["matchExpressions"]

    label = {"key": NODE_COMPUTE, "operator": "In", "values": ["true"]}
    assert label in first_term(typed(compute="30%"))
    assert label not in first_term(typed())


def test_a_podgroup_of_several_is_a_gang():
    asked = ask(gpu_memory="4Gi", compute="30%")
    assert "is in a gang" in sent(pod(asked | {VOLCANO_GROUP: "ring"})).refusal
    assert computes(sent(pod(asked | {VOLCANO_GROUP: "one"}))) == [ComputeRequest(30)]


@pytest.mark.parametrize(
    ("limits", "annotations", "expected", "warning"),
    [
        (HAMI | {CORES: "30"}, {}, ComputeRequest(30), None),
        (VOLCANO | {"volcano.sh/vgpu-cores": "50"}, {}, ComputeRequest(50), None),
        (HAMI | {CORES: "0"}, {}, None, None),
        (HAMI | {CORES: "100"}, {}, ComputeRequest(100), "does not keep other pods off"),
        (HAMI | {CORES: "250"}, {}, ComputeRequest(100), "does not keep other pods off"),
        ({CORES: "30"}, {}, None, "has whole GPUs"),
        (HAMI | {CORES: "30", "nvidia.com/gpu": "2"}, {}, None, "has several GPUs"),
        (HAMI | {CORES: "30"}, ask(rdma_bandwidth="100"), None, "has RDMA"),
        (VOLCANO | {"volcano.sh/vgpu-cores": "50"}, {VOLCANO_GROUP: "ring"}, None, "in a gang"),
    ],
)
def test_other_tools_shares_are_kept_where_they_can_be(limits, annotations, expected, warning):
    outcome = sent(pod(annotations, container(limits=limits)))
    assert computes(outcome) == [expected]
    about = [text for text in outcome.warnings if "cores]" in text]
    assert [warning in text for text in about] == ([True] if warning else [])
    assert not any("cores" in name for name in outcome.limits())
    assert computes(sent(outcome.object)) == [expected]


@pytest.mark.parametrize(
    ("spec", "task", "gang"),
    [
        ({}, {"replicas": 2}, True),
        ({}, {"replicas": 1}, False),
        ({"minAvailable": 1}, {"replicas": 4}, False),
        ({}, {"replicas": 4, "minAvailable": 1}, False),
        ({}, {"replicas": "two"}, False),
    ],
)
def test_a_volcano_job_is_known_for_a_gang_before_it_has_pods(spec, task, gang):
    def job(template):
        tasks = [task | {"template": template}]
        return {
            "apiVersion": "batch.volcano.sh/v1alpha1",
            "kind": "Job",
            "spec": spec | {"tasks": tasks},
        }

    settings = AdmissionSettings(volcano=True, compute=True, translate=True)
    ours = job(pod(ask(gpu_memory="4Gi", compute="30%")))
    theirs = job(pod({}, container(limits=VOLCANO | {"volcano.sh/vgpu-cores": "50"})))
    refused, kept = (
        mutate_job({"object": one, "namespace": "team"}, settings, DIVIDED)
        for one in (ours, theirs)
    )
    assert (refused["allowed"], kept["allowed"]) == (not gang, True)
    assert any("in a gang" in text for text in kept.get("warnings", ())) == gang
    (checked,) = check_document(ours, "here", settings)
    assert bool(checked.findings.faults) == gang


def test_hamis_forced_limit_is_a_cap_too():
    forced = [{"name": "GPU_CORE_UTILIZATION_POLICY", "value": "force"}]
    outcome = sent(pod({}, container(limits=HAMI | {CORES: "30"}, env=forced)))
    assert computes(outcome) == [ComputeRequest(30, 30)]


def test_a_translated_share_that_disagrees_is_blamed_on_what_was_written():
    hami = container(limits=HAMI | {CORES: "30"})
    assert "gpucores]: this means compute" in sent(pod(ask(compute="50%"), hami)).refusal
    assert 'gpucores]: "30%" is more than' in sent(pod(ask(compute_limit="9%"), hami)).refusal


def test_check_shows_it_and_translates_it_only_when_told(tmp_path, capsys):
    def check(resource, *flags):
        (tmp_path / "pod.json").write_text(json.dumps(resource))
        assert main(["check", str(tmp_path / "pod.json"), *flags]) == 0
        return capsys.readouterr()

    def fields(resource, *flags):
        (row,) = json.loads(check(resource, "-o", "json", *flags).out)
        return row["computePercent"], row["computeLimitPercent"], row["computeClass"]

    ours = pod(ask(gpu_memory="4Gi", compute="30%", compute_limit="50%", compute_class="critical"))
    assert fields(ours) == (30, 50, "critical")
    assert "30%, at most 50%, critical" in check(ours).out
    hami = pod({}, container(limits=HAMI | {CORES: "30"}))
    assert fields(hami) == (None, None, None)
    assert "this is dropped" in check(hami).err
    assert "COMPUTE" not in check(hami).out
    assert fields(hami, "--compute") == (30, None, None)
