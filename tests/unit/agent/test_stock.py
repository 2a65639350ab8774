from dataclasses import replace

import pytest

from gpushare.agent.devices.ibstat import Port
from gpushare.agent.devices.inventory import Discovery, Stock
from gpushare.agent.devices.rdma import Adapter, select
from gpushare.agent.devices.readings import NvmlSnapshot
from gpushare.agent.events import compare
from gpushare.agent.publisher import node_patch
from gpushare.model import names
from gpushare.model.inventory import Gpu, Inventory
from tests.unit.agent.builders import part, reading, tenant


def cards(*readings):
    return Discovery(NvmlSnapshot(readings))


def nics(named=(), **rates):
    """A rate of 0 is a link that is down."""
    found = [Adapter(n, (Port(1, bool(r), r or 40, "InfiniBand"),)) for n, r in rates.items()]
    return Discovery(rdma=select(found, named, {}))


def why(inventory):
    return [device.unavailable for device in (*inventory.gpus, *inventory.nics)]


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 68, 109])
def test_application_xids_leave_a_card_available(xid):
    assert why(Stock().update(cards(reading(xids=(xid,))), (), 0)) == [None]


@pytest.mark.parametrize(
    ("needs_recovery", "still_out", "back"), [(False, 9, 10), (None, 299, 300)]
)
def test_a_card_is_back_after_a_quiet_time_that_depends_on_the_driver(
    needs_recovery, still_out, back
):
    stock, quiet = Stock(), cards(reading(needs_recovery=needs_recovery), reading("B", 1))
    stock.update(cards(reading(xids=(13, 74))), (), 0)
    assert why(stock.update(quiet, (), still_out)) == ["critical XID 74", None]
    assert why(stock.update(quiet, (), back)) == [None, None]


def test_a_card_that_needs_a_reset_stays_out_until_it_has_had_one():
    stock = Stock()
    stock.update(cards(reading(xids=(48,))), (), 0)
    unasked = stock.update(cards(reading(needs_recovery=False)), (), 9998)
    assert why(unasked) == ["critical XID 48, which needs a reset"]
    assert why(stock.update(cards(reading(needs_recovery=True)), (), 9999)) == ["critical XID 48"]
    assert why(stock.update(cards(reading(needs_recovery=False)), (), 10000)) == [None]


def test_a_new_agent_remembers_an_xid_and_a_lost_card_that_pods_hold():
    stock = Stock()
    stock.inherit(Inventory((Gpu("A", 0, "T4", 9, 0, "critical XID 74"), Gpu("B", 1, "T4", 9))), 0)
    found = cards(reading())
    assert why(stock.update(found, {"B"}, 1)) == ["critical XID 74", "NVML no longer finds it"]
    assert [gpu.uuid for gpu in stock.update(found, (), 2).gpus] == ["A"]


@pytest.mark.parametrize(
    "survey",
    [
        NvmlSnapshot(),
        NvmlSnapshot(fault="NVML fails"),
        NvmlSnapshot((reading(fault="GPU is lost"),)),
    ],
)
def test_failure_never_changes_a_cards_size_and_ends_by_itself(survey):
    stock = Stock()
    healthy = stock.update(cards(reading()), (), 0)
    (gpu,) = stock.update(Discovery(survey), (), 1).gpus
    assert gpu.unavailable
    assert gpu.memory_mib == 16000
    assert stock.update(cards(reading()), (), 2) == healthy


def test_a_guessed_reserve_does_not_shrink_a_card_under_its_pods():
    guessed = reading(mib=15600)
    found = cards(replace(guessed, card=replace(guessed.card, reserve_is_guess=True)))
    stock = Stock()
    stock.inherit(Inventory((reading().card.gpu,)), 0)
    for held, size_and_outside in (({"A"}, (16000, 400)), ((), (15600, 0))):
        (gpu,) = stock.update(found, held, 1).gpus
        assert (gpu.memory_mib, gpu.outside_mib) == size_and_outside


def test_cards_are_left_out_with_a_reason():
    found = cards(
        reading("A", 0), reading("B", 1), reading("C", 2, mig=True), reading("D", 3, mib=0)
    )
    inventory = Stock(excluded=("0", "B")).update(found, (), 0)
    assert inventory.gpus == ()
    assert inventory.problems == (
        "GPU 0 (A) is left out: it is listed in agent.excludeGpus",
        "GPU 1 (B) is left out: it is listed in agent.excludeGpus",
        "GPU 2 (C) is left out: MIG is enabled on it",
        "GPU 3 (D) is left out: NVML does not report its memory",
    )


def test_an_excluded_card_keeps_its_size_until_its_pods_are_gone():
    stock = Stock(excluded=("A",))
    stock.inherit(Inventory((reading().card.gpu,)), 0)
    assert why(stock.update(cards(reading()), {"A"}, 1)) == ["it is listed in agent.excludeGpus"]
    assert stock.update(cards(reading()), (), 2).gpus == ()


@pytest.mark.parametrize(("on_the_bus", "problems"), [(False, ()), (True, ("no library",))])
def test_a_missing_driver_is_a_problem_only_where_there_are_cards(on_the_bus, problems):
    found = Discovery(NvmlSnapshot(fault="no library", no_driver=True), expects_gpus=on_the_bus)
    assert Stock().update(found, (), 0).problems == problems


def test_nics_that_come_late_flap_or_slow_down_are_followed():
    stock = Stock()
    assert stock.update(nics(a=0), (), 0).nics == ()
    assert [nic.gbps for nic in stock.update(nics(a=200, b=2.5), (), 1).nics] == [200, 2]
    assert why(stock.update(nics(a=0), (), 2)) == ["it is down", "it is missing"]
    slowed = stock.update(nics(a=100), {"a"}, 3).nics[0]
    assert (slowed.gbps, slowed.unavailable) == (200, "its rate fell from 200 to 100 Gb/s")
    drained = stock.update(nics(a=100), (), 4).nics[0]
    assert (drained.gbps, drained.unavailable) == (100, None)


def test_a_named_nic_that_is_missing_is_reported_and_gpus_are_still_offered():
    found = Discovery(NvmlSnapshot((reading(),)), nics(named=["x"], a=200).rdma)
    inventory = Stock().update(found, (), 0)
    assert (why(inventory), inventory.nics) == ([None], ())
    assert inventory.problems[0].startswith("RDMA NIC x is missing")


def test_events_go_to_the_node_and_to_the_pods_of_that_card_once():
    stock, tenants = Stock(), [tenant(u, part(gpus={u: 1024})) for u in "AB"]
    well = stock.update(cards(reading(), reading("B", 1)), (), 0)
    sick = stock.update(cards(reading(xids=(79,)), reading("B", 1)), (), 1)

    def told(before, after):
        return [(n.reason, n.about and n.about.name) for n in compare(before, after, tenants)]

    assert told(Inventory(), well) == told(sick, sick) == []
    assert told(well, sick) == [("GPUUnavailable", None), ("GPUUnavailable", "A")]
    assert told(sick, well) == [("GPURecovered", None), ("GPURecovered", "A")]


def test_the_node_is_patched_only_where_it_differs():
    inventory = Inventory((Gpu("A", 0, "T4", 1024, outside_mib=512, unavailable="lost"),))
    respelt = {names.GPU_MEMORY: "1073741824"}
    node = {
        "metadata": {"annotations": {names.INVENTORY: inventory.to_json()}},
        "status": {"capacity": respelt, "allocatable": {names.GPU_MEMORY: "0"}},
    }
    assert node_patch(node, inventory, inventory)["status"] == {
        "allocatable": {names.GPU_MEMORY: "1Gi"}
    }
    assert node_patch(node, Inventory(), Inventory())["status"] == {
        "capacity": {names.GPU_MEMORY: None},
        "allocatable": {names.GPU_MEMORY: None},
    }
    shrunk = node_patch(node, inventory, inventory, granted_mib=2048)
    assert shrunk["status"]["allocatable"] == {names.GPU_MEMORY: "2Gi"}


def test_an_xid_is_remembered_across_a_restart_while_the_card_cannot_be_read():
    old, new = Stock(), Stock()
    old.update(cards(reading(xids=(79,))), (), 0)
    new.inherit(old.update(cards(reading(fault="GPU is lost")), (), 1), 2)
    assert why(new.update(cards(reading()), (), 3)) == ["critical XID 79"]
