"""The arbiter as a process, under the sanitizers, beside tenants that do their worst."""

import dataclasses
import fcntl
import os
import platform
import runpy
import signal
import socket
import time

import pytest

from gpushare.hook.arbiter import ARBITER_NAME, EMPTY_GATE, Arbiter
from gpushare.hook.files import library_path
from gpushare.model.errors import GpushareError
from tests.native import prerequisites
from tests.native.activity import (
    CLOSED,
    GPU,
    OPEN,
    OTHER_GPU,
    SIZE,
    UNBOUNDED,
    UNCONTROLLED,
    UNWATCHED,
    PretendHook,
    header,
    slot,
)
from tests.native.builds import HOOK_SOURCE, ROOT, SANITIZERS, output_of, run, tool

SOURCE = ROOT / "native/arbiter"


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def sanitized(builds):
    program = builds.folder / "asan" / ARBITER_NAME
    compiler = [tool("clang", "clang"), "-g", *SANITIZERS["asan"]]
    runpy.run_path(str(SOURCE / "build.py"))["build"](program, compiler=compiler)
    return program


@pytest.fixture
def arbiter(sanitized, capfd):
    with Arbiter(program=sanitized) as started:
        yield started
    assert capfd.readouterr().err == ""


def account(arbiter, key):
    return next(one for one in arbiter.report() if one.key == key)


def test_two_busy_containers_take_turns_and_all_gates_open_at_the_end(arbiter, tmp_path):
    a, b = (PretendHook(tmp_path, name, busy=True) for name in ("a b%", "é"))
    arbiter.set_tenants([a.tenant(), b.tenant()])
    until(lambda: {a.mode(), b.mode()} == {OPEN, CLOSED})
    until(lambda: account(arbiter, "é").watched_seconds > 0.2)
    for one in arbiter.report():
        assert (one.gpu, one.control) == (GPU, "controlled")
        assert one.used_seconds == pytest.approx(one.watched_seconds / 2, rel=0.01)
    arbiter.close()
    assert (a.mode(), b.mode()) == (UNWATCHED, UNWATCHED)


def test_containers_alone_on_their_cards_are_only_counted(arbiter, tmp_path):
    a, b = PretendHook(tmp_path, "a"), PretendHook(tmp_path, "b", gpu=OTHER_GPU, busy=True)
    arbiter.set_tenants([a.tenant(), b.tenant(gpus=(OTHER_GPU,))])
    until(lambda: {one.control for one in arbiter.report()} == {"controlled"})
    a.show(launches=7, busy=True)
    until(lambda: account(arbiter, "a").launches == 7)
    assert (a.mode(), b.mode(), account(arbiter, "a").watched_seconds) == (UNWATCHED, UNWATCHED, 0)


@pytest.mark.parametrize("terms", [{"measure_only": True}, {"gpus": (GPU, OTHER_GPU)}])
def test_a_rank_of_a_collective_is_never_held(arbiter, tmp_path, terms):
    rank, other = PretendHook(tmp_path, "rank", busy=True), PretendHook(tmp_path, "b", busy=True)
    arbiter.set_tenants(
        [rank.tenant(1, limit_percent=1, **terms), other.tenant(compute_class="critical")]
    )
    seen = set()
    until(lambda: seen.add(rank.mode()) or max(a.used_seconds for a in arbiter.report()) > 0.15)
    assert seen - {UNWATCHED} == {UNBOUNDED}


def test_a_container_keeps_its_account_until_it_leaves_and_then_its_gate_opens(arbiter, tmp_path):
    hook = PretendHook(tmp_path, "a", busy=True)
    arbiter.set_tenants([hook.tenant(limit_percent=1)])
    until(lambda: hook.mode() == CLOSED)
    arbiter.set_tenants([hook.tenant(limit_percent=2)])
    assert account(arbiter, "a").used_seconds >= 0.1
    assert hook.mode() == CLOSED
    arbiter.set_tenants([])
    assert (hook.mode(), arbiter.report()) == (UNWATCHED, [])


def test_a_killed_process_loses_its_turn(arbiter, tmp_path):
    dying, other = PretendHook(tmp_path, "a", busy=True), PretendHook(tmp_path, "b", busy=True)
    arbiter.set_tenants([dying.tenant(99), other.tenant(1)])
    until(lambda: other.mode() == CLOSED)
    dying.die()
    until(lambda: account(arbiter, "a").control == "absent")
    until(lambda: other.mode() == UNWATCHED)


def test_failed_marks_and_a_gate_that_cannot_be_written_are_reported(arbiter, tmp_path):
    unmarked, linked = PretendHook(tmp_path, "a", state=UNCONTROLLED), PretendHook(tmp_path, "b")
    linked.gate.rename(tmp_path / "precious")
    linked.gate.symlink_to(tmp_path / "precious")
    arbiter.set_tenants([unmarked.tenant(), linked.tenant(limit_percent=10)])
    until(lambda: [one.control for one in arbiter.report()] == ["uncontrolled"] * 2)
    assert (tmp_path / "precious").read_bytes() == EMPTY_GATE


def link_the_file(path):
    path.rename(path.with_name("elsewhere"))
    path.symlink_to("elsewhere")


def a_socket(path):
    with socket.socket(socket.AF_UNIX) as listener:
        folder = os.open(path.parent, os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
        os.close(folder)


def replaced_by(make):
    return lambda path: (path.unlink(), make(path))


DAMAGE = {
    "link": link_the_file,
    "linked folder": lambda path: link_the_file(path.parent),
    "fifo": replaced_by(os.mkfifo),
    "folder": replaced_by(os.mkdir),
    "socket": replaced_by(a_socket),
    "empty": lambda path: os.truncate(path, 0),
    "huge": lambda path: os.truncate(path, 1 << 40),
    "junk": lambda path: path.write_bytes(b"\xff" * SIZE),
    "later version": lambda path: path.write_bytes(header(version=2).ljust(SIZE, b"\0")),
    "too many slots": lambda path: path.write_bytes(header(slots=256).ljust(SIZE, b"\0")),
}


@pytest.mark.parametrize("when", ["before", "during"])
def test_damaged_files_are_reported_and_leave_the_others_running(arbiter, tmp_path, when):
    good = PretendHook(tmp_path, "good", busy=True)
    bad = [PretendHook(tmp_path, name, busy=True) for name in DAMAGE]
    tenants = [good.tenant(1), *(hook.tenant(9) for hook in bad)]
    if when == "during":
        arbiter.set_tenants(tenants)
        until(lambda: good.mode() == CLOSED)
    for hook in bad:
        DAMAGE[hook.name](hook.activity)
    arbiter.set_tenants(tenants)
    expected = dict.fromkeys(DAMAGE, "damaged") | {"good": "controlled"}
    until(lambda: {one.key: one.control for one in arbiter.report()} == expected)
    until(lambda: good.mode() != CLOSED)


def test_a_lease_does_not_hold_the_arbiter_up(arbiter, tmp_path):
    hook = PretendHook(tmp_path, "a")
    # The default for a lease that is being broken is SIGIO, which would end this process.
    fcntl.fcntl(hook.file, fcntl.F_SETSIG, signal.SIGWINCH)
    fcntl.fcntl(hook.file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    arbiter.set_tenants([hook.tenant()])
    assert account(arbiter, "a").control == "damaged"


def test_files_that_come_later_are_found(arbiter, tmp_path):
    hook = PretendHook(tmp_path, "a")
    arbiter.set_tenants([hook.tenant(activity="a/later")])
    assert account(arbiter, "a").control == "absent"
    hook.activity.rename(tmp_path / "a/later")
    until(lambda: account(arbiter, "a").control == "controlled")


def test_a_dead_arbiter_is_started_again_with_its_tenants(arbiter, tmp_path):
    arbiter.set_tenants([PretendHook(tmp_path, "a").tenant()])
    first = arbiter.pid
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert [one.key for one in arbiter.report()] == ["a"]
    assert arbiter.pid != first


def test_a_stopped_arbiter_does_not_hang_its_caller(arbiter, tmp_path, monkeypatch):
    tenant = PretendHook(tmp_path, "a").tenant()
    more_than_a_pipe_holds = [dataclasses.replace(tenant, key=f"{n:0200}") for n in range(400)]
    arbiter.report()
    os.kill(arbiter.pid, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("gpushare.hook.arbiter._PATIENCE_SECONDS", 0.1)
        with pytest.raises(GpushareError, match="no answer"):
            arbiter.set_tenants(more_than_a_pipe_holds)
    assert len(arbiter.report()) == 400


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpus": ("0",)}, "not named by its UUID"),
        ({"percent": 101}, "between 0.01 and 100"),
        ({"limit_percent": 0}, "between 0.01 and 100"),
        ({"key": "k" * 2000}, "key that is empty or too long"),
        ({"gate": "a\0b"}, "badly encoded"),
        ({"key": "a"}, "listed twice"),
    ],
)
def test_a_bad_list_is_refused_and_changes_nothing(arbiter, tmp_path, change, message):
    good = PretendHook(tmp_path, "a").tenant()
    arbiter.set_tenants([good])
    with pytest.raises(GpushareError, match=message):
        arbiter.set_tenants([good, dataclasses.replace(good, **{"key": "b", **change})])
    assert [one.key for one in arbiter.report()] == ["a"]


def test_it_ends_with_its_input_on_glibc_2_17():
    assert platform.machine() == "x86_64"
    glibc = prerequisites.oldest_glibc()
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", glibc]
    orders = f"tenant a {GPU} /nowhere activity gate normal 100 10000\napply\nreport\n"
    answers = output_of([*loader, library_path(ARBITER_NAME), 4000], input=orders)
    assert answers == f"end\na {GPU} absent 0 0 0 0\nend\n"


def test_the_reader_and_the_policy_survive_fuzzing(builds, tmp_path):
    flags = ["-fsanitize=fuzzer,address,undefined,float-divide-by-zero", f"-I{SOURCE}"]
    sources = [SOURCE / f"{name}.c" for name in ("signs", "charge", "policy", "orders")]
    fuzzer = builds.program(
        "fuzz_arbiter",
        *[*sources, HOOK_SOURCE / "limits_file.c", *flags, "-fno-sanitize-recover=all"],
        compiler=(tool("clang", "clang"),),
    )
    ticks = (header() + slot(launches=9 * n, waiting=1, polls=n, busy=n % 3 > 0) for n in range(6))
    (tmp_path / "activity").write_bytes(b"".join(ticks))
    (tmp_path / "order").write_text(f"a {GPU} /r%20 activity gate normal 100 10000")
    done = run([fuzzer, "-seed=1", "-runs=20000", tmp_path], cwd=tmp_path)
    assert (done.returncode, "Done 20000 runs" in done.stderr) == (0, True), done.stderr
