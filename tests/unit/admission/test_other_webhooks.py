import pytest

from tests.unit.admission.builders import ask, container, pod, review, workload

KINDS = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "ReplicationController"]
FOUR_GI = ask(gpu_memory="4Gi")


@pytest.mark.parametrize("kind", KINDS)
def test_an_annotation_on_a_workload_instead_of_its_template_draws_a_warning(kind):
    misplaced = review(workload(kind, pod(), FOUR_GI), "/validate/workloads")
    assert misplaced.refusal is None
    assert "spec.template.metadata.annotations" in misplaced.warnings[0]
    assert review(workload(kind, pod(FOUR_GI), FOUR_GI), "/validate/workloads").warnings == []


def test_an_annotation_on_a_cron_jobs_job_template_draws_a_warning():
    cron = workload("CronJob", pod())
    cron["spec"]["jobTemplate"]["metadata"] = {"annotations": FOUR_GI}
    assert review(cron, "/validate/workloads").warnings[0].startswith("spec.jobTemplate.metadata")


@pytest.mark.parametrize("kind", KINDS)
def test_a_faulty_template_is_refused_unless_it_was_there_before(kind):
    faulty = workload(kind, pod(ask(gpu_memory="8")))
    assert "spec.template.metadata.annotations[" in review(faulty, "/validate/workloads").refusal
    assert review(faulty, "/validate/workloads", request={"oldObject": faulty}).refusal is None


def test_a_template_may_name_a_container_that_a_webhook_will_add():
    outcome = review(workload("Job", pod(ask("late", gpu_count="1"))), "/validate/workloads")
    assert outcome.refusal is None
    assert 'no container "late"' in outcome.warnings[0]


def test_gpus_are_hidden_from_all_but_the_containers_that_hold_some():
    holder = container("holder", {"nvidia.com/gpu": "1"})
    peeker = container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
    unasking = pod({}, peeker, holder, initContainers=[container("first")])
    outcome = review(unasking, "/mutate/hide-gpus")
    assert outcome.variable() == outcome.variable("first") == "void"
    assert outcome.container("holder") == holder
    assert not review(review(pod(FOUR_GI)).object, "/mutate/hide-gpus").changed


def test_gpus_are_hidden_from_new_ephemeral_containers_only():
    before = pod(ephemeralContainers=[container("old")])
    after = pod(ephemeralContainers=[container("old"), container("new")])
    update = {"subResource": "ephemeralcontainers", "oldObject": before}
    old, new = review(after, "/mutate/hide-gpus", request=update).spec["ephemeralContainers"]
    assert old == container("old")
    assert new["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


def policy(kind, **spec):
    spec = {"namespaces": ["nlp"], **spec}
    return review({"kind": kind, "spec": spec}, "/validate/policies")


@pytest.mark.parametrize(
    ("kind", "spec", "explanation"),
    [
        ("GPUQuota", {"gpuMemory": 200}, 'spec.gpuMemory: "200" is ambiguous'),
        ("GPUQuota", {"gpuMemory": "50%"}, "spec.gpuMemory"),
        ("GPUQuota", {"gpuMemory": 400}, "no pod fits in 400Mi"),
        (
            "GPUQuota",
            {"gpuMemroy": "1Gi"},
            "spec.gpuMemroy: unknown field: did you mean gpuMemory?",
        ),
        ("GPUQuota", {"rdmaBandwidth": "100GB"}, "100Gbps for bits"),
        ("GPUQuota", {"models": {"H100": "80"}}, 'spec.models.H100: "80" is ambiguous'),
        ("GPUQuota", {"models": {"A100,H100": "80Gi"}}, "not one GPU model"),
        ("GPUQuota", {}, "it limits nothing"),
        ("GPUQuota", {"gpuMemory": "1Gi", "namespaces": []}, "applies to no namespace"),
        ("GPUQuota", {"gpuMemory": "1Gi", "namespaces": ["a,b"]}, "not the name of a namespace"),
        ("GPUPool", {}, "spec.nodeSelector"),
        ("GPUPool", {"nodeSelector": {"rack": "a"}}, "spec.nodeSelector.rack: unknown field"),
        ("GPUPool", {"nodeSelector": {"matchLabels": {"rack=a": ""}}}, "cannot be the key"),
        ("GPUPool", {"nodeSelector": {"matchLabels": {"rack": "a b"}}}, "cannot be the value"),
        ("GPUPool", {"nodeSelector": {}, "spillover": True}, "did you mean spillOver?"),
        (
            "GPUPool",
            {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            "needs values",
        ),
    ],
)
def test_a_mistake_in_a_quota_or_a_pool_is_refused_with_its_cause(kind, spec, explanation):
    assert explanation in policy(kind, **spec).refusal


@pytest.mark.parametrize(
    ("kind", "spec", "warnings"),
    [
        ("GPUQuota", {"gpuMemory": "200 GiB", "models": {"H100": 0}}, 0),
        ("GPUQuota", {"gpuMemory": "20Gi", "models": {"H100": "80Gi"}}, 1),
        ("GPUPool", {"nodeSelector": {"matchLabels": {"example.com/rack": "a"}}}, 0),
        ("GPUPool", {"nodeSelector": {}}, 1),
    ],
)
def test_a_sound_quota_or_pool_is_admitted_and_a_doubtful_one_warned_of(kind, spec, warnings):
    outcome = policy(kind, **spec)
    assert (outcome.refusal, len(outcome.warnings)) == (None, warnings)
