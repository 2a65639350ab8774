import io

import pytest

from gpushare.cli.display import Screen, size
from gpushare.cli.status_view import show_status
from gpushare.inspect.status import read_status
from gpushare.inspect.top import read_uses
from gpushare.kube.survey import Survey
from gpushare.model.errors import GpushareError
from gpushare.model.installation import Installation
from gpushare.model.node import NamespaceFacts
from gpushare.model.sizes import parse_size
from tests.unit.placement.builders import GI, cluster, gpu, node, pod, pool, quota, running

TEAM = NamespaceFacts("team")
GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
INSTALLATION = Installation(tolerations=({"key": "nvidia.com/gpu", "operator": "Exists"},))


def status(*objects, namespace=None, nodes=(), **settings):
    return read_status(Survey(INSTALLATION, cluster(TEAM, *objects, **settings)), namespace, nodes)


def drawn(shown, **options):
    screen = Screen(file=io.StringIO(), **options)
    show_status(screen, shown)
    return screen.file.getvalue()


@pytest.mark.parametrize(
    ("objects", "largest_gi", "whole"),
    [
        ([node("a", 16, 16), running("a/0", 4)], 16, 1),
        ([node("a", 16, gpu(80, unavailable="XID 79")), running("a/0", 4)], 12, 0),
        ([node("a", gpu(16, outside_mib=2 * GI))], 14, 0),
        ([node("a", 16), running("a/0", 15.75)], 0, 0),
        ([node("a", 16, cordoned=True)], 0, 0),
        ([node("a", 16, taints=(GPU_TAINT,))], 16, 1),
        ([node("a", 16, taints=({"key": "theirs", "effect": "NoSchedule"},))], 0, 0),
        ([node("a", 16, 16), quota(gpuMemory="10Gi"), running("a/0", 4)], 6, 0),
        ([node("a", 16, 16), quota(gpuMemory="20Gi")], 16, 1),
        ([node("a", 16, labels={"rack": "x"}), pool("lab", "x", namespaces=["other"])], 0, 0),
    ],
)
def test_the_largest_fit_counts_every_rule(objects, largest_gi, whole):
    (shown,) = status(*objects, namespace="team").nodes
    assert (shown.largest_fit_mib, shown.whole_gpus_free) == (largest_gi * GI, whole)


def test_piped_output_is_plain_and_whole():
    name = "[bold]" + "x" * 200
    text = drawn(status(node("a", 16), running("a/0", 4, name=name), quota(gpuMemory="8Gi")))
    assert f"#####...............  4Gi / 16Gi  team/{name} 4Gi\n" in text
    assert "quota research  ##########..........  4Gi / 8Gi\n" in text
    assert text.isascii()
    assert "\x1b" not in text


def test_a_thousand_nodes_fit_a_screen_of_80_by_24():
    nodes = [
        node(f"n{i}", *[gpu(80, f"NVIDIA Model {i % 9}")] * 8, nics=[400], cordoned=i < 5)
        for i in range(999)
    ]
    sick = node("sick", gpu(80, unavailable="XID 79"))
    quotas = [quota(f"q{i}", gpuMemory=f"{100 - i}Gi") for i in range(50)]
    waiting = pod(4)
    shown = status(*nodes, sick, *quotas, running("n9/0", 40), waiting)
    text = drawn(shown, force_terminal=True, color_system=None, width=80)
    assert len(text.splitlines()) <= 23
    assert text.startswith("1 pod on 7,993 GPUs in 1,000 nodes")
    for fact in ("5 nodes (5: cordoned)", "devices on sick", "quota q49", "1 pod waiting"):
        assert fact in text


@pytest.mark.parametrize("asked", [{"nodes": ["b"]}, {"namespace": "b"}])
def test_an_unknown_node_or_namespace_is_an_error(asked):
    with pytest.raises(GpushareError, match='"b"'):
        status(node("a", 16), **asked)


@pytest.mark.parametrize("mib", [600, 1023, 1024, 1126, 1127, 5693, 16383, 81559, 11 << 20])
def test_a_size_as_shown_can_be_asked_for(mib):
    assert 0.9 * mib < parse_size(size(mib)) <= mib


def test_top_marks_idle_only_what_is_known_to_be_unused():
    def sample(name, pod, value):
        labels = f'node="a",namespace="team",pod="{pod}",container="main",gpu="GPU-1"'
        return f"gpushare_container_{name}{{{labels}}} {value}\n"

    text = "".join(sample("gpu_memory_granted_bytes", pod, 4 << 30) for pod in "abc")
    text += sample("gpu_memory_used_bytes", "a", 0) + sample("gpu_memory_used_bytes", "b", 5 << 30)
    text += sample("over_grant", "b", 1) + sample("gpu_time_ratio", "b", 0.004)
    text += sample("gpu_idle_seconds", "b", 7200).replace(',gpu="GPU-1"', "")
    times = [(u.time_percent, u.idle_seconds, u.long_idle) for u in read_uses(text)]
    assert times == [(None, None, False), (0, 7200, True), (None, None, False)]
    assert [(u.pod, u.used_mib, u.idle, u.over_grant) for u in read_uses(text)] == [
        ("a", 0, True, False),
        ("b", 5 * GI, False, True),
        ("c", None, False, False),
    ]
