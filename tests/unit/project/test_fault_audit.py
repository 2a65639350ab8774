"""The checks of the fault run can fail."""

import copy

import pytest

from gpushare.model import names
from tests.cluster.churn_audit import STUCK_SECONDS, Audit
from tests.cluster.churn_load import Team
from tests.unit.agent.builders import EPOCH, part, pod

NOW = EPOCH.timestamp()
TEAMS = {"ns": Team(12000, 100, 12000, borrows=False, shapes={})}
SAW = f"FILES /dev/nvidia0 NICS LIMITS gpu GPU-0 {4096 << 20} END"


def bound(name="a", mib=4096, card="GPU-0", ran=None, handles=(), **status):
    made = pod(name, part(gpus={card: mib}), **{"phase": "Running"} | status)
    made["metadata"] |= {"labels": {"churn": "brief"}, "creationTimestamp": EPOCH.isoformat()}
    made["metadata"]["annotations"][names.GPU_MEMORY] = f"{mib}Mi"
    made["spec"]["restartPolicy"] = "Never"
    made["spec"]["containers"][0]["resources"] = {"limits": dict.fromkeys(handles, "1")}
    if ran:
        made["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 0} | ran}
    return made


def refused(*handles):
    return bound(phase="Failed", reason="UnexpectedAdmissionError", message="", handles=handles)


def audit(*pods, handover="runtime"):
    sizes = {("node", "GPU-0"): 8192, ("node", "GPU-1"): 8192}
    made = Audit(handover, TEAMS, sizes, {"node": ["GPU-0", "GPU-1"]})
    made.see(None, copy.deepcopy(pods), NOW)
    for now in (NOW, NOW + STUCK_SECONDS + 1):
        made.look_for_stuck(pods, now)
    return made


@pytest.mark.parametrize(
    ("pods", "kinds"),
    [
        ([bound(ran={"message": SAW}), bound("b")], []),
        ([bound(), bound("b", 4097)], ["overbooked"]),
        ([bound(mib=8000), bound("b", 8000, "GPU-1")], ["over quota"]),
        ([bound(ran={"message": SAW.replace("nvidia0", "nvidia1")})], ["wrong grant"]),
        ([bound(mib=2048, ran={"message": SAW})], ["wrong grant"]),
        ([bound(ran={"exitCode": 255})], ["container ended"]),
        ([bound(conditions=[{"type": "DisruptionTarget"}])], ["guarantee broken"]),
        ([bound(phase="Pending")], ["stuck"]),
    ],
)
def test_each_kind_of_harm_is_found(pods, kinds):
    assert [kind for kind, _ in audit(*pods).findings] == kinds


@pytest.mark.parametrize(
    ("handover", "handles", "excused"),
    [
        ("envvar", [names.GPU_MEMORY_BLOCKS], True),
        ("runtime", [names.RDMA_GBPS], True),
        ("runtime", [], False),
        ("runtime", [names.GPU_MEMORY_BLOCKS], False),
        ("dra", [names.RDMA_GBPS], False),
    ],
)
def test_a_refusal_is_excused_only_by_handles_that_the_handover_has(handover, handles, excused):
    found = audit(refused(*handles), handover=handover)
    assert (bool(found.befell), bool(found.findings)) == (excused, not excused)
