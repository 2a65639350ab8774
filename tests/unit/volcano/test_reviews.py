import base64
import copy
import json

import jsonpatch
import pytest

from gpushare.admission.jobs import mutate_job
from gpushare.admission.queues import validate_queue
from gpushare.admission.routes import mutate_pod
from gpushare.admission.settings import AdmissionSettings
from tests.unit.placement.builders import cluster, node

SETTINGS = AdmissionSettings(volcano=True)
MEMORY, BLOCKS, RDMA = (
    f"gpushare.io/{n}" for n in ("gpu-memory", "gpu-memory-blocks", "rdma-gbps")
)


def job(limits=None, **asked):
    annotations = {f"gpushare.io/{key.replace('_', '-')}": value for key, value in asked.items()}
    container = {"name": "main", **({"resources": {"limits": limits}} if limits else {})}
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}
    plain = {"spec": {"containers": [{"name": "main"}]}}
    tasks = [{"replicas": 2, "template": template}, {"replicas": 1, "template": plain}]
    return {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": tasks}}


def admitted(resource, old=None, gi=16, review=mutate_job):
    request = {"object": resource, "oldObject": old, "namespace": "team"}
    response = review(request, SETTINGS, cluster(node("a", gi, gi, nics=(200,))))
    assert response["allowed"] and not response.get("warnings"), response
    return jsonpatch.apply_patch(
        resource, json.loads(base64.b64decode(response.get("patch", "W10=")))
    )


def requests_of(template):
    return template["spec"]["containers"][0]["resources"]["requests"]


ASKS = [
    (job(gpu_memory="4Gi"), {MEMORY: "4Gi", BLOCKS: "16"}),
    (job(gpu_memory="50%", gpu_count="2"), {MEMORY: "16Gi", BLOCKS: "64"}),
    (job(gpu_count="1"), {MEMORY: "16Gi", BLOCKS: "64"}),
    (job(rdma_bandwidth="100Gbps"), {RDMA: "100"}),
    (job({MEMORY: "4Gi", RDMA: 100}), {MEMORY: "4Gi", BLOCKS: "16", RDMA: "100"}),
]


@pytest.mark.parametrize(("typed", "expected"), ASKS)
def test_templates_get_the_requests_that_their_pods_will_have(typed, expected):
    asking, plain = admitted(typed)["spec"]["tasks"]
    assert requests_of(asking["template"]) == expected
    assert plain == typed["spec"]["tasks"][1]
    asking["template"]["spec"]["schedulerName"] = "volcano"
    pod = admitted(asking["template"], review=mutate_pod)
    assert (requests_of(pod), pod["spec"]["schedulerName"]) == (expected, "volcano")


@pytest.mark.parametrize("typed", [typed for typed, _ in ASKS])
def test_an_update_leaves_the_templates_as_created_even_if_the_cards_have_changed(typed):
    stored = admitted(typed)
    assert admitted(stored, old=stored, gi=80) == stored
    assert admitted(typed, old=stored, gi=80) == stored


def test_a_job_from_before_volcano_support_can_still_be_scaled():
    old = job(gpu_memory="4Gi")
    scaled = copy.deepcopy(old)
    scaled["spec"]["tasks"][0]["replicas"] = 3
    assert admitted(scaled, old=old) == scaled


def test_a_changed_request_is_not_hidden_from_volcanos_own_check():
    updated = admitted(job(gpu_memory="8Gi"), old=admitted(job(gpu_memory="4Gi")))
    assert requests_of(updated["spec"]["tasks"][0]["template"])[MEMORY] == "8Gi"


def test_a_mistake_in_a_template_refuses_the_job_and_names_the_task():
    request = {"object": job(gpu_memory="lots"), "namespace": "team"}
    message = mutate_job(request, SETTINGS, cluster())["status"]["message"]
    assert message.startswith(f"spec.tasks[0].template.metadata.annotations[{MEMORY}]")


def queue_fault(spec, old=None):
    request = {"object": {"spec": spec}, "oldObject": old and {"spec": old}}
    return validate_queue(request, SETTINGS, cluster()).get("status", {}).get("message")


@pytest.mark.parametrize(
    ("amounts", "fault"),
    [
        ({MEMORY: "200Gi", RDMA: 800, BLOCKS: "1M", "cpu": 2}, None),
        ({MEMORY: 0, RDMA: "1k"}, None),
        ({MEMORY: "214748364800"}, None),
        ({MEMORY: 200}, '"200" means 200 bytes: did you mean 200Gi?'),
        ({MEMORY: "0.5"}, "did you mean 0.5Gi?"),
        ({MEMORY: "81920"}, "did you mean 81920Mi?"),
        ({MEMORY: "200Mi"}, 'no pod fits in "200Mi"'),
        ({MEMORY: "200GB"}, "write one such as 200Gi"),
        ({MEMORY: "-1Gi"}, "is negative"),
        ({RDMA: "400G"}, "not a plain number of Gb/s"),
        ({"gpushare.io/rdma-bandwidth": 400}, f"did you mean {RDMA}?"),
        ({"gpushare.io/gpu-mem": "4Gi"}, f"did you mean {MEMORY}?"),
    ],
)
def test_a_queues_amounts_are_checked_wherever_they_stand(amounts, fault):
    for spec in (
        {"capability": amounts},
        {"deserved": amounts},
        {"guarantee": {"resource": amounts}},
    ):
        found = queue_fault(spec)
        assert fault in found if fault else found is None
        assert queue_fault(spec | {"weight": 2}, old=spec) is None
