"""The hook as a pod has it, through /etc/ld.so.preload, and as Volcano has it."""

import os
import re

import pytest

from gpushare.hook.account import FILE_NAME, FILE_SIZE
from gpushare.model.sizes import DEFAULT_CONTEXT_OVERHEAD_MIB
from tests.native.container import Pod
from tests.native.kinds import physical_properties
from tests.native.lab import Lab, eventually
from tests.native.puppet import GI, MI, OUT, is_refused


@pytest.fixture
def pod(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as lab:
        made = Pod(lab)
        mask = os.umask(0o077)
        try:
            made.inject()
        finally:
            os.umask(mask)
        yield made


def opened(puppet, device=0):
    puppet.open_context(device)
    return puppet


def assert_refuses_all_in_one_line(puppet, pattern):
    assert is_refused(puppet.open_context)
    assert is_refused(puppet.cuCtxCreate_v2, OUT, 0, 0)
    assert is_refused(puppet.cuMemCreate, OUT, 2 * MI, physical_properties(), 0)
    assert puppet.nvml_memory()["free"] == 0
    assert re.fullmatch(f"gpushare: refusing GPU memory: .*{pattern}.*\n", puppet.stderr())


def test_each_container_has_its_own_limit_and_gpus(pod):
    pod.inject(overhead_mib=100)
    first, second = opened(pod.start("a")), opened(pod.start("b"))
    first.allocate(924 * MI)
    assert is_refused(first.allocate, 1)
    assert is_refused(first.open_context, 1)
    assert second.free_and_total() == opened(second, 1).free_and_total() == (412 * MI, 512 * MI)


@pytest.mark.parametrize("users", [(0, 1000), (1000, 0), (1000, 1001)])
def test_different_users_share_the_limit_and_reap_each_other(pod, users):
    first, second = (opened(pod.start(user=user)) for user in users)
    first.allocate(600 * MI)
    assert is_refused(second.allocate, 600 * MI)
    first.kill()
    eventually(lambda: second.free_and_total()[0] == GI)


def test_a_restarted_container_has_its_whole_grant_again(pod):
    for _ in range(3):
        puppet = opened(pod.start())
        assert puppet.result("getpid") == 1
        puppet.allocate(GI)
        puppet.kill()
        eventually(lambda: pod.lab.machine.used_bytes(0) == 0)


def test_injecting_again_disturbs_no_running_process(pod):
    running = opened(pod.start())
    pointer = running.allocate(600 * MI)
    pod.inject()
    late = opened(pod.start())
    assert is_refused(late.allocate, 600 * MI)
    running.cuMemFree_v2(pointer)
    late.allocate(600 * MI)


GENEROUS = {
    "VOLCANO_GPU_ALLOCATED": "9999",
    "GPUSHARE_RUN_LIMITS": "gpushare-limits 1,context-overhead 0,gpu * 9999999999,end,",
    "GPUSHARE_RUN_ACCOUNT": "/dev/shm/account",
}


def test_no_variable_overrides_the_limits_file(pod):
    assert opened(pod.start(**GENEROUS)).free_and_total() == (GI, GI)


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[:-6],
    "of a later version": lambda text: text.replace("limits 1", "limits 2"),
    "negative": lambda text: text.replace(f" {GI}", " -1"),
    "overflowing": lambda text: text.replace(f" {GI}", f" {2**64 + 5}"),
    "zero": lambda text: text.replace(f" {GI}", " 0"),
    "a GPU twice": lambda text: re.sub("(gpu .*\n)", r"\1\1", text),
    "followed by more": lambda text: text + "gpu * 9999999999\n",
    "huge": lambda text: text.replace("overhead ", "overhead " + "0" * 9000),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_limits_file_never_means_unlimited(pod, damage):
    pod.limits_file().write_text(DAMAGE[damage](pod.limits_file().read_text()))
    assert_refuses_all_in_one_line(pod.start(**GENEROUS), "/opt/gpushare/hook/limits is damaged")


@pytest.mark.parametrize("stand_in", [lambda path: None, os.mkdir, os.mkfifo])
def test_nor_does_a_missing_one(pod, stand_in):
    pod.limits_file().unlink()
    stand_in(pod.limits_file())
    assert_refuses_all_in_one_line(pod.start(**GENEROUS), "/opt/gpushare/hook/limits")


@pytest.mark.parametrize("content", [b"", b"GPUSHACC", bytes(FILE_SIZE)], ids=len)
def test_nor_does_a_damaged_account(pod, content):
    (pod.account / "a" / FILE_NAME).write_bytes(content)
    assert_refuses_all_in_one_line(pod.start(), "cannot use the account .* damaged")


def test_an_account_that_cannot_be_made_refuses_until_it_can(pod):
    (pod.account / "a").chmod(0o555)
    puppet = pod.start(user=1000)
    assert_refuses_all_in_one_line(puppet, "Permission denied")
    (pod.account / "a").chmod(0o777)
    opened(puppet).allocate(GI)


def test_under_volcano_its_variable_is_each_containers_limit(pod):
    def start(container, user):
        return opened(pod.start_preloaded(container, user, VOLCANO_GPU_ALLOCATED="2048"))

    first, second, neighbour = start("a", 1000), start("a", 1001), start("b", 1000)
    room = 2 * GI - DEFAULT_CONTEXT_OVERHEAD_MIB * MI
    assert neighbour.free_and_total() == (room, 2 * GI)
    first.allocate(room - DEFAULT_CONTEXT_OVERHEAD_MIB * MI)
    assert is_refused(second.allocate, 1)
    assert len(list(pod.shm.glob("*/account"))) == 2


@pytest.mark.parametrize("value", ["", "0", "-1", "4Gi", "1.5", "9" * 30])
def test_under_volcano_an_unreadable_variable_refuses(pod, value):
    puppet = pod.start_preloaded(VOLCANO_GPU_ALLOCATED=value)
    assert_refuses_all_in_one_line(puppet, "VOLCANO_GPU_ALLOCATED is not a positive whole number")


def test_with_no_limit_at_all_everything_is_refused(pod):
    assert_refuses_all_in_one_line(pod.start_preloaded(), "no limit is set")
