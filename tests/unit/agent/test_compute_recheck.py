import pytest

from gpushare.agent.container_edits import AllocationError
from gpushare.agent.deviceplugin.matching import check_room
from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.inventory import Gpu, Inventory
from tests.unit.model.test_compute_formats import granted

INVENTORY = Inventory((Gpu("GPU-a", 0, "Tesla T4", 16384),), compute="ready")


def holding(percent, guaranteed=True):
    return granted(ComputeGrant(percent=percent, guaranteed=guaranteed))


def test_only_a_guarantee_is_failed_and_only_by_other_guarantees():
    check_room(holding(25), [holding(75)], INVENTORY)
    check_room(holding(50, guaranteed=False), [holding(75)], INVENTORY)
    check_room(holding(75), [holding(50, guaranteed=False)], INVENTORY)
    with pytest.raises(
        AllocationError, match="75% of its compute is guaranteed, this pod needs 26%"
    ):
        check_room(holding(26), [holding(50), holding(25)], INVENTORY)
