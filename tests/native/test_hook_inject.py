"""What `gpushare inject` writes. The tests in containers show that the hook can use it."""

import sys
from datetime import UTC, datetime

import pytest

from gpushare.hook.files import COMPUTE_LIBRARY_NAME, library_path
from gpushare.hook.inject import inject
from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.errors import GpushareError
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant, NicGrant
from tests.native.builds import ROOT, run

UUID = "GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"
GPU = GpuGrant(UUID, "Sim", 4096)


@pytest.fixture
def volumes(tmp_path):
    folders = tmp_path / "hook", tmp_path / "account"
    for folder in folders:
        folder.mkdir()
    return folders


def grant_of(*containers):
    return Grant(datetime.now(UTC), containers)


def test_a_share_of_time_brings_the_second_build_and_a_gate_that_stays_the_same_file(volumes):
    grant = grant_of(ContainerGrant("main", gpus=(GPU,), compute=ComputeGrant(percent=30)))
    folder = volumes[0] / "containers/main"
    inject(grant, 477, *volumes)
    with (folder / "gate").open("r+b", buffering=0) as gate:
        inject(grant, 477, *volumes)
        gate.write(b"\1")
    assert (folder / "gate").read_bytes() == b"\1" + bytes(4095)
    assert (folder / "gate").stat().st_mode & 0o777 == 0o666
    second_build = library_path(COMPUTE_LIBRARY_NAME).read_bytes()
    assert (folder / "libgpushare.so").read_bytes() == second_build


def test_only_containers_that_share_a_gpu_are_served(tmp_path, volumes):
    grant = grant_of(
        ContainerGrant("main", gpus=(GPU,)),
        ContainerGrant("whole", gpus=(GPU,), whole=True),
        ContainerGrant("network", nics=(NicGrant("mlx5_0", 100),)),
    )
    for _ in range(2):
        inject(grant, 477, *volumes)
    found = {
        str(p.relative_to(tmp_path)): p.stat().st_mode & 0o777 for p in tmp_path.glob("*/**/*")
    }
    assert found == {
        "account/main": 0o777,
        "hook/containers": 0o755,
        "hook/containers/main": 0o777,
        "hook/containers/main/libgpushare.so": 0o555,
        "hook/containers/main/limits": 0o444,
        "hook/ld.so.preload": 0o444,
    }
    assert (volumes[0] / "containers/main/limits").read_text() == (
        f"gpushare-limits 1\ncontext-overhead 500170752\ngpu {UUID} 4294967296\nend\n"
    )


@pytest.mark.parametrize(
    ("container", "message"),
    [
        (ContainerGrant("../escape", gpus=(GPU,)), "no container name"),
        (ContainerGrant("main", gpus=(GPU, GPU)), "one GPU twice"),
        (ContainerGrant("main", gpus=(GpuGrant("0\ngpu * 9", "Sim", 1),)), "not the UUID"),
        (ContainerGrant("main", gpus=(GpuGrant("*", "Sim", 1),)), "not the UUID"),
    ],
)
def test_a_grant_that_makes_no_sense_writes_nothing(tmp_path, volumes, container, message):
    with pytest.raises(GpushareError, match=message):
        inject(grant_of(container), 0, *volumes)
    assert not list(tmp_path.glob("*/*"))


def test_a_container_that_started_too_early_fails_the_pod_loudly(volumes):
    (volumes[0] / "ld.so.preload").mkdir()
    with pytest.raises(GpushareError, match="must be the first init container"):
        inject(grant_of(ContainerGrant("main", gpus=(GPU,))), 0, *volumes)


@pytest.mark.parametrize(("grant", "message"), [("", "has no grant"), ("{", "grant")])
def test_the_command_fails_clearly_without_a_readable_grant(grant, message):
    environment = {"PYTHONPATH": str(ROOT), "GPUSHARE_GRANT": grant}
    done = run([sys.executable, "-m", "gpushare", "inject"], environment)
    assert (done.returncode, done.stderr.startswith("gpushare: ")) == (1, True)
    assert message in done.stderr


def test_another_preload_file_follows_the_hook_in_that_container_alone(tmp_path, volumes):
    others = tmp_path / "preloads"
    (others / "unwritten").mkdir(parents=True)
    (others / "traced").write_text("/apm/tracer.so")
    grant = grant_of(*(ContainerGrant(name, gpus=(GPU,)) for name in ("traced", "unwritten", "x")))
    inject(grant, 477, *volumes, others)
    ours = "/opt/gpushare/hook/libgpushare.so\n"
    lists = {p.parent.name: p.read_text() for p in volumes[0].rglob("ld.so.preload")}
    assert lists == {"hook": ours, "traced": f"{ours}/apm/tracer.so", "unwritten": ours}
    (others / "traced").write_text("x" * 70_000)
    with pytest.raises(GpushareError, match="limit of 64 KiB"):
        inject(grant, 477, *volumes, others)
