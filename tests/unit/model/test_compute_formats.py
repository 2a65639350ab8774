import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpushare.model.cards.compute import ComputeGrant, ComputeRequest
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant
from gpushare.model.inventory import Gpu, Inventory
from gpushare.model.request import ContainerRequest, Request
from tests.unit.model.test_stored_formats import FORMATS


def granted(compute):
    container = ContainerGrant("main", gpus=(GpuGrant("GPU-a", "Tesla T4", 4096),), compute=compute)
    return Grant(datetime(2026, 12, 26, 10, tzinfo=UTC), (container,))


def asking(compute):
    return Request((ContainerRequest("main", "app", 1, 4096, compute=compute),))


CARD = replace(Gpu("GPU-a", 0, "Tesla T4", 15000), uncontrolled="a container runs uncontrolled")
STORED = {
    "request-v3-compute.json": asking(ComputeRequest(30, 50, "critical")),
    "grant-v3-compute.json": granted(ComputeGrant(True, 30, 50, "critical", True)),
    "inventory-v1-compute.json": Inventory((CARD,), compute="ready"),
}


@pytest.mark.parametrize("file", STORED)
def test_a_sample_opens_whole(file):
    assert type(STORED[file]).from_json((FORMATS / file).read_text()) == STORED[file]


@pytest.mark.parametrize(
    ("stored", "version"),
    [
        (asking(None), 1),
        (asking(ComputeRequest(compute_class="best-effort")), 3),
        (granted(None), 1),
        (granted(ComputeGrant(percent=27)), 1),
        (granted(ComputeGrant(controlled=False)), 1),
        (granted(ComputeGrant(percent=30, guaranteed=True)), 3),
        (granted(ComputeGrant(limit_percent=30)), 3),
        (granted(ComputeGrant(compute_class="best-effort")), 3),
    ],
)
def test_only_what_a_pod_asked_for_needs_a_new_reader(stored, version):
    assert json.loads(stored.to_json())["version"] == version
    assert type(stored).from_json(stored.to_json()) == stored
