"""What admission writes where the kubelet is not to ask the agent for GPUs."""

import pytest

from gpushare.admission.traps.deserved import deserved_traps
from gpushare.model.names import GPU_MEMORY, GPU_MEMORY_BLOCKS, RDMA_GBPS
from tests.unit.admission.builders import ask, pod, review

RUNTIME = {"deviceHandover": "runtime"}


def test_with_runtime_a_gpu_pod_carries_no_handles_and_is_otherwise_the_same():
    asking = pod(ask(gpu_memory="4Gi"))
    default, runtime = review(asking), review(asking, **RUNTIME)
    assert runtime.limits() == {GPU_MEMORY: "4Gi"}
    assert runtime.container() | {"resources": {}} == default.container() | {"resources": {}}
    assert runtime.warnings == []


def test_with_runtime_nics_still_come_by_handles():
    outcome = review(pod(ask(gpu_memory="4Gi", rdma_bandwidth="100")), **RUNTIME)
    assert outcome.limits() == {GPU_MEMORY: "4Gi", RDMA_GBPS: "100"}


@pytest.mark.parametrize("size", ["4Gi", "50%"])
@pytest.mark.parametrize(
    ("before", "after"), [("envvar", "runtime"), ("runtime", "envvar"), ("runtime", "runtime")]
)
def test_an_exported_pod_can_be_edited_and_takes_the_present_handover(size, before, after):
    exported = review(pod(ask(gpu_memory=size)), deviceHandover=before).object
    exported["metadata"]["annotations"] |= ask(gpu_memory="2Gi")
    blocks = {GPU_MEMORY_BLOCKS: "8"} if after == "envvar" else {}
    assert review(exported, deviceHandover=after).limits() == {GPU_MEMORY: "2Gi"} | blocks


def test_with_runtime_a_volcano_queue_need_not_deserve_blocks():
    def traps(deserved):
        return list(deserved_traps({"spec": {"deserved": deserved}}, "runtime"))

    assert traps({GPU_MEMORY: "80Gi"}) == []
    (trap,) = traps({"nvidia.com/gpu": "1"})
    assert f"lacks {GPU_MEMORY}," in str(trap)
    assert "block" not in str(trap)


def test_with_runtime_a_lasting_pod_with_rdma_is_warned_that_a_reboot_fails_it():
    asked = ask(gpu_memory="4Gi", rdma_bandwidth="100")

    def warned(made, **settings):
        return any("reboot" in warning for warning in review(made, **settings).warnings)

    assert warned(pod(asked), **RUNTIME)
    assert not warned(pod(asked, restartPolicy="Never"), **RUNTIME)
    assert not warned(pod(asked))


def test_with_no_blocks_to_tell_by_an_edited_limit_of_a_share_is_replaced_aloud():
    exported = review(pod(ask(gpu_memory="50%")), **RUNTIME)
    assert review(exported.object, **RUNTIME).warnings == []
    size = exported.limits()[GPU_MEMORY]
    for amounts in exported.container()["resources"].values():
        amounts[GPU_MEMORY] = "2Gi"
    again = review(exported.object, **RUNTIME)
    assert again.limits() == {GPU_MEMORY: size}
    assert ['"2Gi" is replaced' in warning for warning in again.warnings] == [True]
