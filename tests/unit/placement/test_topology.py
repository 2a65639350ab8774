import pytest

from gpushare.model.inventory import Nic
from tests.unit.placement.builders import ask, cards, cluster, gpu, node, place, pod, running

LEFT, RIGHT, FAR = ("root0", "left", "1"), ("root0", "right", "1"), ("root1", "far", "1")


def linked(*peers):
    return gpu(nvlinks=tuple(f"a/{peer}" for peer in peers))


def nics(grant, container=0):
    return [(nic.name, nic.gbps) for nic in grant.containers[container].nics]


def test_nvlink_counts_for_more_than_a_tight_fit():
    ledger = cluster(node("a", 16, 16, linked(3), linked(2)), running("a/0", 8), running("a/1", 8))
    assert cards(place(ledger, pod(ask(8, count=2)))) == [["a/2", "a/3"]]


def test_the_pair_with_most_links_is_chosen():
    ledger = cluster(node("a", linked(1, 2, 2), linked(0), linked(0, 0)))
    assert cards(place(ledger, pod(ask(percent=100, count=2)))) == [["a/0", "a/2"]]


def test_one_island_is_chosen_on_a_node_of_sixteen():
    islands = [linked(*(j for j in range(i % 2, 16, 2) if j != i)) for i in range(16)]
    ledger = cluster(node("a", *islands), running("a/0", 1))
    grant = place(ledger, pod(ask(percent=100, count=8)))
    assert cards(grant) == [[f"a/{i}" for i in range(1, 16, 2)]]


def test_without_nvlink_gpus_under_one_switch_are_chosen():
    ledger = cluster(node("a", *(gpu(pci_path=path) for path in (FAR, LEFT, RIGHT, LEFT))))
    assert cards(place(ledger, pod(ask(percent=100, count=2)))) == [["a/1", "a/3"]]


@pytest.mark.parametrize(
    ("rates", "gbps", "granted"),
    [
        ((200, 200, 200), 100, [("switch", 100)]),
        ((200, 200, 50), 100, [("numa", 100)]),
        ((200, 50, 50), 100, [("far", 100)]),
        ((200, 200, 200), 300, [("switch", 200), ("numa", 100)]),
        ((200, 200, 50), 300, [("numa", 200), ("far", 100)]),
        ((200, 50, 100), 300, [("switch", 100), ("far", 200)]),
    ],
)
def test_a_rate_goes_to_the_fewest_nics_and_of_those_the_nearest(rates, gbps, granted):
    places = [("far", 1, FAR), ("numa", 0, ("root2",)), ("switch", 0, LEFT)]
    adapters = [
        Nic(name, rate, numa_node=numa, pci_path=path)
        for (name, numa, path), rate in zip(places, rates, strict=True)
    ]
    ledger = cluster(node("a", gpu(numa_node=0, pci_path=LEFT), nics=adapters))
    assert nics(place(ledger, pod(ask(1, gbps=gbps)))) == granted


def test_of_equal_gpus_the_one_beside_a_nic_is_chosen():
    gpus = gpu(pci_path=FAR), gpu(pci_path=LEFT)
    ledger = cluster(node("a", *gpus, nics=[Nic("mlx5_0", 200, pci_path=LEFT)]))
    assert cards(place(ledger, pod(ask(4, gbps=100)))) == [["a/1"]]


def test_bandwidth_is_booked_on_each_nic_and_needs_no_gpu():
    ledger = cluster(node("a", nics=[200, 200, Nic("down", 400, unavailable="no link")]))
    granted = [nics(place(ledger, pod(ask(gbps=gbps)))) for gbps in (150, 150, 100)]
    assert granted == [[("mlx5_0", 150)], [("mlx5_1", 150)], [("mlx5_0", 50), ("mlx5_1", 50)]]
    assert place(ledger, pod(ask(gbps=1))) is None


def test_a_small_container_does_not_make_a_large_one_span():
    grant = place(
        cluster(node("a", nics=[200, 250])), pod(ask(gbps=100), ask(gbps=150), ask(gbps=200))
    )
    assert [len(c.nics) for c in grant.containers] == [1, 1, 1]


def test_a_node_where_one_nic_will_do_is_preferred():
    ledger = cluster(node("a", 16, nics=[100, 100]), node("b", 16, nics=[200]), running("a/0", 8))
    assert cards(place(ledger, pod(ask(8, gbps=200)))) == [["b/0"]]
