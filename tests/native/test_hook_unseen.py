"""What the driver takes on its own counts too: contexts by the card, modules and graphs by NVML."""

import contextlib
import random
from dataclasses import replace

import pytest

from gpushare.agent.settings import OveruseSettings
from gpushare.agent.state import AgentState
from gpushare.agent.usage.accounts import Accounts
from gpushare.agent.usage.attribution import attribute
from gpushare.agent.usage.overuse import Overuse
from gpushare.hook.account import FILE_NAME, correction_for, write_correction
from gpushare.hook.files import EVERY_GPU, format_limits
from gpushare.model import names
from gpushare.sandbox.hardware import Machine, SimDriver, SimGpu
from tests.native import kinds
from tests.native.builds import FORMATS
from tests.native.lab import LIMIT, Lab
from tests.native.puppet import GI, MI, OUT, CudaError, is_refused
from tests.unit.agent.builders import part, reading, tenant

# The card, what its contexts take and a grant on it, in MiB. The first two sizes are published.
CARDS = {
    "RTX 4060 Ti": (SimGpu(16 * GI, multiprocessors=34), 107, 2048),
    "RTX 6000 Ada": (SimGpu(48 * GI, multiprocessors=142), 426, 4096),
    "H100": (SimGpu(80 * GI, multiprocessors=132, threads_per_multiprocessor=2048), 550, 20480),
}


def set_driver(lab, **fields):
    lab.machine.set_driver(replace(SimDriver.exact(), **fields))


def use_card(lab, name, grant_mib):
    gpu, context_mib, _ = CARDS[name]
    driver = SimDriver(context_mib * MI, graph_bytes=24 * MI)
    lab.machine = Machine.create(lab.folder / "card", [gpu], driver=driver)
    lab.uuids = [lab.machine.gpus[0].uuid]
    lab.limits = format_limits({EVERY_GPU: grant_mib}, None)


def load_module(puppet):
    return puppet.cuModuleLoadData(OUT, b"image")


def instantiate_graph(puppet):
    return puppet.cuGraphInstantiateWithFlags(OUT, kinds.captured(puppet)[0], 0)


def free(puppet):
    return puppet.free_and_total()[0]


class Agent:
    """The agent's accounting and its evictions, for the one container on the lab's first GPU."""

    def __init__(self, lab, grant_mib):
        self.lab, self.tenant = lab, tenant("a", part(gpus={lab.uuids[0]: grant_mib}))
        volume = lab.folder / "a/volumes/kubernetes.io~empty-dir" / names.ACCOUNT_VOLUME
        volume.mkdir(parents=True)
        lab.account_file = volume / "main" / FILE_NAME
        self.state = AgentState("node")
        self.accounts = Accounts(lab.folder, self.state)
        self.accounts.writing = True

    async def look(self, times=3):
        for _ in range(times):
            async with self.accounts.around_survey():
                used = dict(self.lab.machine.processes(0))
                seen = reading(self.lab.uuids[0], processes={p: n // MI for p, n in used.items()})
                places = dict.fromkeys(used, ("a-main",))
                self.state.usage = attribute([seen], places, [self.tenant])

    async def verdicts(self):
        await self.look()
        overuse = Overuse(OveruseSettings.model_validate({"action": "evict"}))
        uses, excused = self.state.usage.uses, self.accounts.excused()
        return [v.action for now in (0, 1000) for v in overuse.judge(uses, now, excused)]


@pytest.fixture
def shipped(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as made:
        yield made


@pytest.mark.parametrize("card", CARDS)
def test_a_context_is_charged_by_the_size_of_its_card(shipped, card):
    use_card(shipped, card, 1024)
    shipped.start()
    assert shipped.charged() == pytest.approx(shipped.machine.used_bytes(0), rel=0.05)


def test_the_smallest_grant_that_admission_accepts_gets_a_context_on_a_large_card(shipped):
    use_card(shipped, "H100", 478)
    assert free(shipped.start()) == 0


def test_the_stored_limits_of_version_2_are_read(shipped):
    use_card(shipped, "RTX 4060 Ti", 1)
    shipped.limits = (FORMATS / "hook-limits-v2.txt").read_text()
    assert shipped.start().free_and_total() == (GI - 107 * MI, GI)


def test_modules_and_graphs_count_from_the_next_query_until_they_are_gone(lab):
    set_driver(lab, context_bytes=MI, module_bytes=240 * MI, graph_bytes=24 * MI)
    puppet, sibling = lab.start(), lab.start()
    module, graph = load_module(puppet), instantiate_graph(puppet)
    assert free(puppet) == free(sibling) == LIMIT - 264 * MI
    assert is_refused(puppet.allocate, LIMIT - 263 * MI)
    puppet.cuGraphExecDestroy(graph)
    assert puppet.nvml_memory()["used"] == 240 * MI
    puppet.cuModuleUnload(module)
    puppet.allocate(LIMIT)


def fill(puppet, kind, block):
    held = []
    with contextlib.suppress(CudaError):
        while len(held) * block <= LIMIT:
            held.append(kind(puppet, block))
    return held


@pytest.mark.parametrize(
    "kind", [kinds.plain, kinds.managed, kinds.array, kinds.physical, kinds.stream_ordered]
)
@pytest.mark.parametrize("block", [8 * MI, 64 * MI, 512 * MI])
def test_modules_count_although_the_program_fills_its_grant_without_asking(lab, kind, block):
    """As PyTorch did on an H100. The second filling follows a second module."""
    set_driver(lab, module_bytes=128 * MI)
    puppet = lab.start()
    for modules in (1, 2):
        load_module(puppet)
        held = fill(puppet, kind, block)
        assert len(held) == (LIMIT - modules * 128 * MI) // block
        for give_back in held:
            give_back()


@pytest.mark.parametrize("block", [MI // 2, 2 * MI, 8 * MI])
def test_modules_count_although_a_pool_takes_far_more_than_each_call_asks(lab, block):
    set_driver(lab, module_bytes=256 * MI, pool_chunk_bytes=32 * MI)
    puppet = lab.start()
    load_module(puppet)
    fill(puppet, kinds.stream_ordered, block)
    assert lab.agreed() == LIMIT


def test_the_rounding_of_freed_blocks_is_given_back_to_other_processes(lab):
    lab.machine.set_driver(SimDriver(context_bytes=0))
    puppet, sibling = lab.start(), lab.start()
    held = fill(puppet, kinds.plain, MI + MI // 4)
    assert lab.charged() > len(held) * 1.9 * MI
    for give_back in held:
        give_back()
    sibling.allocate(LIMIT - 64 * MI)


def test_one_allocation_cannot_take_the_room_of_a_module(lab):
    set_driver(lab, module_bytes=128 * MI)
    puppet = lab.start()
    load_module(puppet)
    assert is_refused(puppet.allocate, LIMIT - 127 * MI)
    puppet.allocate(LIMIT - 128 * MI)


@pytest.mark.parametrize(("held", "asked"), [(0, 400 * MI), (LIMIT - 8 * MI, 31 * MI)])
def test_allocations_far_from_the_limit_or_small_ones_do_not_wait_for_nvml(lab, held, asked):
    set_driver(lab, module_bytes=MI)
    puppet = lab.start()
    if held:
        puppet.allocate(held)
    load_module(puppet)
    for _ in range(asked // MI):
        kinds.plain(puppet, MI)()
    assert lab.charged() == held


def test_what_the_dead_held_makes_no_allocation_wait_for_nvml(lab):
    set_driver(lab, module_bytes=MI)
    puppet, sibling = lab.start(), lab.start()
    sibling.allocate(900 * MI)
    sibling.kill()
    load_module(puppet)
    kinds.plain(puppet, 64 * MI)()
    assert lab.charged() == 0


def test_what_was_measured_goes_with_the_last_context(lab):
    set_driver(lab, module_bytes=240 * MI)
    puppet = lab.start()
    load_module(puppet)
    assert free(puppet) == LIMIT - 240 * MI
    puppet.cuDevicePrimaryCtxReset_v2(0)
    assert lab.agreed() == 0


def test_under_run_a_chosen_overhead_stands_for_the_whole_context(lab):
    set_driver(lab, context_bytes=300 * MI, module_bytes=40 * MI)
    puppet = lab.start()
    load_module(puppet)
    assert free(puppet) == LIMIT - 40 * MI


def test_what_the_agent_saw_first_is_not_counted_twice(lab):
    set_driver(lab, module_bytes=240 * MI)
    puppet = lab.start()
    load_module(puppet)
    write_correction(lab.account_folder, lab.account(), 240 * MI)
    assert free(puppet) == LIMIT - 240 * MI
    assert (lab.agreed(), lab.account().correction) == (240 * MI, 0)


@pytest.mark.parametrize("fault", ["break_nvml", "hide_process_memory", "no library"])
def test_without_a_figure_from_nvml_the_limit_holds_in_silence(lab, fault):
    if fault == "break_nvml":
        lab.machine.break_nvml()
    elif fault == "hide_process_memory":
        lab.machine.hide_process_memory(0)
    else:
        (lab.machine.folder / "lib/libnvidia-ml.so.1").unlink()
    puppet = lab.start()
    puppet.allocate(100 * MI)
    assert (free(puppet), puppet.stderr()) == (LIMIT - 100 * MI, "")


def managed_pool(puppet, size):
    pool = puppet.cuMemPoolCreate(OUT, kinds.pool_properties(kind=kinds.MANAGED))
    pointer = puppet.cuMemAllocFromPoolAsync(OUT, size, pool, 0)
    return lambda: (puppet.cuMemFreeAsync(pointer, 0), puppet.cuCtxSynchronize())


@pytest.mark.parametrize("kind", [kinds.managed, managed_pool])
def test_managed_memory_hides_no_modules_from_the_agent_or_the_hook(lab, kind):
    set_driver(lab, module_bytes=240 * MI)
    puppet = lab.start()
    give_back = kind(puppet, 500 * MI)
    load_module(puppet)
    listed = lab.machine.used_bytes(0) - 500 * MI
    assert correction_for(listed, lab.account(), lab.account()) == 240 * MI
    assert free(puppet) == LIMIT - 740 * MI
    assert is_refused(kind, puppet, LIMIT)
    assert "oversubscribing with managed memory needs a whole GPU" in puppet.stderr()
    give_back()
    assert (free(puppet), lab.account().managed) == (LIMIT - 240 * MI, 0)


@pytest.mark.parametrize("listed_twice", [True, False])
def test_imported_memory_is_not_measured_as_the_importers(lab, listed_twice):
    set_driver(lab, module_bytes=40 * MI, lists_imported_memory=listed_twice)
    exporter, importer = lab.start(), lab.start()
    _, [handle] = exporter.raw("cuIpcGetMemHandle", bytes(64), exporter.allocate(600 * MI))
    assert importer.result("open_ipc_memory", handle) == 0
    load_module(importer)
    assert free(importer) == LIMIT - 640 * MI


def test_memory_that_was_opened_twice_is_imported_until_it_is_closed_twice(lab):
    set_driver(lab, module_bytes=240 * MI, lists_imported_memory=True)
    exporter, importer = lab.start(), lab.start()
    _, [handle] = exporter.raw("cuIpcGetMemHandle", bytes(64), exporter.allocate(200 * MI))
    load_module(importer)
    for _ in range(2):
        assert importer.result("open_ipc_memory", handle) == 0
    for _ in range(2):
        assert importer.result("close_ipc_memory") == 0
        assert free(importer) == LIMIT - 440 * MI


@pytest.mark.parametrize("with_agent", [False, True], ids=["alone", "agent"])
@pytest.mark.parametrize("card", CARDS)
async def test_a_run_like_vllms_ends_within_one_percent_of_its_grant(shipped, card, with_agent):
    grant_mib, chance = CARDS[card][2], random.Random(card)
    use_card(shipped, card, grant_mib)
    agent = Agent(shipped, grant_mib)
    puppet = shipped.start()

    def load_weights(puppet):
        puppet.allocate(chance.randrange(grant_mib * MI // 100))

    steps = [load_weights] * 40 + [load_module] * chance.randrange(60, 120)
    chance.shuffle(steps)
    for step in steps + [instantiate_graph] * chance.randrange(10, 20):
        step(puppet)
        if with_agent and chance.random() < 0.2:
            await agent.look(times=1)
    puppet.allocate(free(puppet))
    used_mib = shipped.machine.used_bytes(0) / MI
    assert used_mib == pytest.approx(grant_mib, rel=0.01)


async def test_a_hook_that_cannot_measure_gets_nobody_evicted_for_what_it_approved(shipped):
    set_driver(shipped, module_bytes=240 * MI)
    shipped.machine.fail_nvml_call("nvmlDeviceGetComputeRunningProcesses")
    agent = Agent(shipped, LIMIT // MI)
    puppet = shipped.start()
    puppet.allocate(100 * MI)
    await agent.look()
    load_module(puppet)
    puppet.allocate(free(puppet))
    assert await agent.verdicts() == ["warn"]
    load_module(puppet)  # nothing approved this one
    assert await agent.verdicts() == ["warn", "evict"]
