from dataclasses import replace

import pytest

from gpushare.agent import metrics
from gpushare.agent.devices.readings import NvmlSnapshot
from gpushare.agent.pods import read_tenant
from gpushare.agent.settings import OveruseSettings
from gpushare.agent.state import AgentState
from gpushare.agent.usage.attribution import ContainerUse, SteadyOutside, attribute
from gpushare.agent.usage.overuse import Approval, Overuse
from gpushare.agent.usage.peaks import raise_peaks
from gpushare.agent.usage.processes import Processes, container_ids
from gpushare.hook.account import GpuAccount
from gpushare.model.inventory import Inventory
from gpushare.model.sizes import MIB
from tests.unit.agent.builders import part, pod, reading, tenant, write

ID, OTHER = "ab12" * 16, "cd34" * 16
A = tenant("a", part(gpus={"A": 4000}))
B = tenant("b", part(gpus={"A": 2000}))
PLACES = {1: ("a-main",), 2: ("a-main",), 3: ("b-main",), 8: ("stranger",), 9: ()}
EVICT = OveruseSettings.model_validate({"action": "evict", "graceSeconds": 60})


def usage(processes, tenants=(A, B), **fields):
    return attribute([reading(processes=processes, **fields)], PLACES, tenants)


def used(found):
    return {(use.tenant.name, use.gpu): use.used_bytes // MIB for use in found.uses}


def verdicts(settings, timeline):
    overuse = Overuse(settings)
    return [
        (now, verdict.action, verdict.tenant.name)
        for now, found in timeline.items()
        for verdict in overuse.judge(found.uses, now)
    ]


@pytest.mark.parametrize(
    ("cgroup", "ids"),
    [
        (f"12:memory:/kubepods/burstable/pod1-2/{ID}\n3:cpu:/kubepods/pod1-2/{ID}", (ID,)),
        (f"0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{ID}.scope", (ID,)),
        (f"0::/../../kubepods-pod1.slice/crio-{ID}.scope/container", (ID,)),
        (f"0::/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{ID}", (ID,)),
        (f"0::/kubepods/{OTHER}/docker/{ID}", (OTHER, ID)),
        ("0::/user.slice/session-3.scope", ()),
    ],
)
def test_container_ids_are_found_in_every_form_of_cgroup(cgroup, ids):
    assert container_ids(cgroup) == ids


def test_a_process_that_is_gone_is_left_out_and_its_id_may_be_reused(tmp_path):
    processes = Processes(tmp_path)
    write(tmp_path, {"1/cgroup": f"0::/{ID}"})
    assert processes.locate([1, 2]) == {1: (ID,)}
    processes.locate([])
    write(tmp_path, {"1/cgroup": "0::/"})
    assert processes.locate([1]) == {1: ()}


def test_a_containers_processes_add_up_and_others_are_outside():
    found = usage({1: 1000, 2: 500, 8: 300, 9: 200})
    assert used(found) == {("a", "A"): 1500, ("b", "A"): 0}
    assert found.outside_mib == {"A": 500}


def test_a_container_cannot_pass_its_use_to_a_neighbour_by_naming_a_cgroup():
    found = attribute([reading(processes={1: 900})], {1: ("a-main", "b-main")}, [A, B])
    assert used(found) == {("a", "A"): 900, ("b", "A"): 0}


def test_a_container_whose_status_lags_is_no_outsider():
    starting = tenant("new", part(gpus={"A": 1000}), containerStatuses=[])
    assert usage({8: 1200}, [starting]).outside_mib == {"A": 200}


@pytest.mark.parametrize(("card_used", "outside"), [(6000, 0), (7000, 1000)])
def test_with_no_processes_listed_only_use_beyond_all_grants_is_outside(card_used, outside):
    assert usage({}, used=card_used).outside_mib == {"A": outside}


def test_what_an_evader_takes_is_not_offered_to_others():
    assert usage({1: 5000}).outside_mib == {"A": 1000}


def test_outside_use_ignores_blips_and_noise():
    steady = SteadyOutside()
    samples = (0, 900, 0, 4, 4, 1000, 1000, 1010, 990, 500, 0)
    told = [steady.update({"A": mib})["A"] for mib in samples]
    assert told == [0, 0, 0, 0, 0, 0, 1024, 1024, 1024, 512, 0]


def test_an_evader_is_warned_once_and_by_default_never_evicted():
    over = usage({1: 5000, 3: 2000})
    timeline = dict.fromkeys((0, 3, 4, 60, 9999), over)
    assert verdicts(OveruseSettings(), timeline) == [(3, "warn", "a")]
    assert verdicts(EVICT, timeline) == [(3, "warn", "a"), (60, "evict", "a"), (9999, "evict", "a")]


@pytest.mark.parametrize("between", [usage({1: 4000}), usage({}, fault="GPU is lost")])
def test_the_grace_period_starts_afresh_after_any_doubt(between):
    over = usage({1: 5000})
    found = verdicts(EVICT, {0: over, 30: between, 31: over, 90: over, 91: over})
    assert [now for now, action, _ in found if action == "evict"] == [91]


@pytest.mark.parametrize(
    "found",
    [
        usage({1: 4064}),
        usage({7: 9000, 8: 3000, 9: 3000}),
        usage({}, used=15000),
        usage({1: 5000}, [replace(A, leaving=True)]),
        usage({1: 16000}, [tenant("a", part(gpus={"A": 15800}, whole=True))]),
    ],
)
def test_noise_unattributed_use_and_whole_cards_never_evict(found):
    assert verdicts(EVICT, {0: found, 9999: found}) == []


def test_using_a_card_that_was_not_granted_is_overuse():
    found = usage({1: 500}, [tenant("a", part(gpus={"B": 4000}))])
    assert (60, "evict", "a") in verdicts(EVICT, {0: found, 60: found})


def test_a_pod_cannot_escape_eviction_by_a_slow_deletion():
    slow = pod("a", part(gpus={"A": 4000}))
    slow["spec"]["terminationGracePeriodSeconds"] = 86400
    slow["metadata"] |= {"deletionTimestamp": "soon", "deletionGracePeriodSeconds": 86400}
    found = usage({1: 5000}, [read_tenant(slow)])
    assert (60, "evict", "a") in verdicts(EVICT, {0: found, 60: found})
    assert found.uses[0].tenant.grace_seconds == 30


def test_a_pod_with_only_rdma_from_us_is_never_judged_for_its_gpus():
    found = usage({1: 8000}, tenants=[tenant("a", part(nics={"mlx5_0": 100}))])
    assert (found.uses, found.outside_mib) == ((), {"A": 8000})


@pytest.mark.parametrize(
    ("state", "outside"),
    [
        ({"waiting": {"reason": "ContainerCreating"}}, 0),
        ({"waiting": {"reason": "CrashLoopBackOff"}}, 3000),
        ({"terminated": {"exitCode": 0}}, 3000),
    ],
)
def test_only_a_container_that_is_starting_can_explain_an_unknown_process(state, outside):
    statuses = [{"name": "main", "state": state}]
    stopped = tenant("a", part(gpus={"A": 4000}), containerStatuses=statuses)
    assert usage({8: 3000}, tenants=[stopped]).outside_mib == {"A": outside}


def test_memory_listed_under_two_processes_is_neither_overuse_nor_outside_use():
    found = usage({1: 3500, 2: 3400, 3: 1000}, used=4900)
    assert (used(found), found.outside_mib) == ({("a", "A"): 3900, ("b", "A"): 1000}, {"A": 0})
    across_pods = usage({1: 3500, 3: 3400}, used=3900)
    assert verdicts(EVICT, {0: across_pods, 9999: across_pods}) == []
    assert across_pods.outside_mib == {"A": 0}
    assert usage({1: 1000, 8: 3000, 9: 3000}, used=4000).outside_mib == {"A": 3000}


def test_page_cache_on_a_card_that_is_a_numa_node_is_not_outside_use():
    seen = reading(processes={1: 1000, 9: 200}, used=15000)
    seen = replace(seen, card=replace(seen.card, is_numa_node=True))
    assert attribute([seen], PLACES, [A, B]).outside_mib == {"A": 200}


@pytest.mark.parametrize(
    ("looks", "excused"),
    [
        ([(500, 500), (4000, 4240)], 240),
        ([(4000, 4000), (4000, 4240)], 0),
        ([(4000, 4000), (4240, 4240)], 0),
        ([(4000, 4240), (4000, 6000)], 240),
        ([(4000, 4240), (4000, 4000), (4000, 4240)], 0),
        ([(0, 20000), (20000, 20000), (0, 20000), (20000, 20000)], 4000),
    ],
    ids=["approved", "later", "later and measured", "both", "given back", "forged"],
)
def test_only_an_excess_that_came_with_approved_memory_is_excused(looks, excused):
    approval = Approval()
    for charged, measured in looks:
        account = GpuAccount(charged, 0, 0, 0, last_change=1, tickets=1)
        approval = approval.after(account, measured, account, granted=4000)
    assert approval.excused == excused


def pod_figures(state):
    samples = metrics.container_samples(state, {})
    return {name: value for name, _, value in samples if name.startswith(("pod_", "agent_"))}


def test_a_pod_is_charged_its_booking_and_nothing_is_said_before_the_pods_are_listed():
    state = AgentState("node", inventory=Inventory(gpus=(reading().card.gpu,)))
    state.tenants.put(pod("p", part("prepare", {"A": 8000}, kind="init"), part(gpus={"A": 4000})))
    assert pod_figures(state) == {}
    state.tenants.synced(True)
    assert pod_figures(state) == {}
    state.usage = attribute((), {}, state.tenants.by_uid.values())
    assert pod_figures(state) == {"agent_gpu_pods": 1, "pod_gpus_granted": 0.5}
    found = [reading(processes={7: 2000})]
    state.usage = attribute(found, {7: ("p-main",)}, state.tenants.by_uid.values())
    assert pod_figures(state)["pod_gpus_used"] == 0.125
    # A driver that lists no processes.
    state.survey = NvmlSnapshot(readings=(reading(used=2000),))
    state.usage = attribute(state.survey.readings, {}, state.tenants.by_uid.values())
    assert "pod_gpus_used" not in pod_figures(state)


def test_a_peak_outlasts_lower_and_missing_readings_but_not_its_container():
    holder, peaks = tenant("p", part(gpus={"A": 4000})), {}
    for used, peak in (None, None), (5, 5), (9, 9), (2, 9), (None, 9):
        peaks = raise_peaks(peaks, [ContainerUse(holder, "main", "A", 10, used)])
        assert peaks.get(("p", "main", "A")) == peak
    assert raise_peaks(peaks, []) == {}


@pytest.mark.parametrize(
    ("kind", "name", "workload"),
    [
        ("ReplicaSet", "web-7d9f", "deployment/web"),
        ("ReplicaSet", "bare", "replicaset/bare"),
        ("Job", "train", "job/train"),
        (None, None, "pod/p"),
    ],
)
def test_a_pods_workload_is_named_as_kubectl_names_it(kind, name, workload):
    found = pod("p", part(gpus={"A": 4000}))
    owner = {"kind": kind, "name": name, "uid": "u", "controller": bool(kind)}
    found["metadata"] |= {"ownerReferences": [owner], "labels": {"pod-template-hash": "7d9f"}}
    assert read_tenant(found).workload == workload
