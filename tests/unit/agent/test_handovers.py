"""Pods that the kubelet does not ask about, and pods from before a change of handover."""

from dataclasses import replace

import pytest

from gpushare.agent.deviceplugin.matching import match
from gpushare.agent.late_recheck import misfits
from gpushare.model.inventory import Inventory
from gpushare.model.names import GPU_MEMORY_BLOCKS
from tests.unit.admission import builders as admission
from tests.unit.agent.builders import part, pod, tenant
from tests.unit.agent.test_allocate import HALF, STOCK, listed


def told(tenants, checked=(), stock=STOCK):
    return {news.about.name: news.message for news in misfits(tenants, checked, stock)}


def test_only_the_grant_that_overbooks_a_card_gets_an_event_and_only_once():
    tenants = [tenant(name, HALF, at=at) for name, at in (("late", 3), ("a", 1), ("b", 2))]
    (message,) = told(tenants).values()
    assert told(tenants).keys() == {"late"}
    assert "would be overbooked: 8Gi of 8Gi in use, this pod needs 4Gi" in message
    assert told(tenants, checked={"late"}) == told(tenants[1:]) == {}


def test_a_grant_of_a_missing_or_failed_card_gets_an_event():
    failed = Inventory((replace(STOCK.gpus[0], unavailable="critical XID 79"),))
    found = told([tenant("a", HALF), tenant("b", part(gpus={"B": 1024}))], stock=failed)
    assert "unavailable: critical XID 79" in found["a"]
    assert "B, which this node does not offer" in found["b"]


@pytest.mark.parametrize("handover", ["envvar", "volume-mounts", "cdi"])
def test_a_pod_is_served_in_the_way_that_it_was_admitted_for(handover):
    asking = admission.pod(admission.ask(gpu_memory="4Gi"))
    bound = pod("new", HALF)
    bound["spec"]["containers"] = [admission.review(asking, deviceHandover=handover).container()]
    (candidate,) = match(GPU_MEMORY_BLOCKS, 16, [listed("new")], [bound]).candidates
    assert candidate.handover == handover
