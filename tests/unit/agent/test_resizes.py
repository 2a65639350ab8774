import asyncio
from dataclasses import replace

import pytest

from gpushare.agent.pod_volumes import hook_folder
from gpushare.agent.resizes import apply_resizes, follow_resizes
from gpushare.agent.state import AgentState
from gpushare.hook.files import format_limits
from gpushare.model.inventory import Gpu, Inventory
from tests.fakes.clock import background, virtual_time
from tests.unit.agent.builders import EPOCH, part, tenant

CARDS = Inventory((Gpu("A", 0, "T4", 16384), Gpu("B", 1, "T4", 16384)))


def grown(*parts):
    made = tenant("grown", *parts)
    return replace(made, grant=replace(made.grant, resized=EPOCH))


def install(pods, container="main", overhead=None, **mib):
    file = hook_folder(pods, "grown", container) / "limits"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    file.write_text(format_limits(mib, overhead))
    return file


def told(pods, *tenants):
    return [(news.reason, news.message) for news in apply_resizes(pods, tenants, CARDS)]


@pytest.mark.parametrize("overhead", [None, 300])
def test_only_the_grown_containers_sizes_change_and_only_once(tmp_path, overhead):
    main, side = (
        install(tmp_path, "main", overhead, A=4096, B=4096),
        install(tmp_path, "side", A=512),
    )
    pod = grown(part(gpus={"A": 8192, "B": 8192}), part("side", {"A": 512}), part("nic"))
    said = 'container "main" has 8Gi of GPU memory on each of its 2 GPUs'
    assert told(tmp_path, pod) == [("GPUMemoryResized", said)]
    assert main.read_text() == format_limits({"A": 8192, "B": 8192}, overhead)
    assert (main.stat().st_mode & 0o777, list(main.parent.iterdir())) == (0o444, [main])
    assert side.read_text() == format_limits({"A": 512}, None)
    assert told(tmp_path, pod) == []


def test_a_grant_that_overbooks_its_card_is_not_applied(tmp_path):
    file = install(tmp_path, A=4096)
    ((reason, message),) = told(
        tmp_path, grown(part(gpus={"A": 8192})), tenant("b", part(gpus={"A": 10240}))
    )
    assert (reason, "18Gi is granted of 16Gi" in message) == ("GPUMemoryResizeFailed", True)
    assert file.read_text() == format_limits({"A": 4096}, None)


@pytest.mark.parametrize("linked", ["folder", "limits", "draft"])
def test_no_link_is_followed(tmp_path, linked):
    other = install(tmp_path, "other", A=4096)
    folder = hook_folder(tmp_path, "grown", "main")
    if linked == "folder":
        folder.symlink_to(other.parent)
    elif linked == "limits":
        folder.mkdir()
        (folder / "limits").symlink_to(other)
    else:
        install(tmp_path, A=4096).with_name(".limits-raised").symlink_to(other)
    ((reason, _),) = told(tmp_path, grown(part(gpus={"A": 8192})))
    assert reason == ("GPUMemoryResized" if linked == "draft" else "GPUMemoryResizeFailed")
    assert other.read_text() == format_limits({"A": 4096}, None)


@virtual_time
async def test_an_init_container_that_writes_the_earlier_size_late_is_put_right(tmp_path):
    state, news = AgentState("node", inventory=CARDS), []
    state.tenants.by_uid["grown"] = grown(part(gpus={"A": 8192}))
    background(follow_resizes(tmp_path, state, news.append))
    await asyncio.sleep(2)
    assert news == []
    for _ in range(2):
        file = install(tmp_path, A=4096)
        await asyncio.sleep(2)
        assert file.read_text() == format_limits({"A": 8192}, None)
