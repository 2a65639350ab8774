"""Idle reclaim and compute shares, with real pods on the simulated driver."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from gpushare.agent.devices.readings import SAMPLES_KEPT_SECONDS
from gpushare.model import names
from tests.cluster.agent_support import agents, gpu_program, inventory, metric
from tests.cluster.burner import burner, useful_share
from tests.cluster.cli_support import policy
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod


def on_card(cluster, index, name, size, command=None, **asked):
    asked["gpu_uuid"] = inventory(cluster).gpus[index].uuid
    annotations = {f"{names.DOMAIN}/{key.replace('_', '-')}": value for key, value in asked.items()}
    return pod(name, size, annotations=annotations, command=command or gpu_program(512))


def top(cluster, namespace):
    rows = json.loads(cluster.gpushare("top", "-n", namespace.name, "-o", "json").stdout)
    return {row["pod"]: row for row in rows["containers"]}


def reasons(namespace, name):
    return {event["reason"] for event in namespace.events(name)}


def test_an_idle_holder_is_warned_and_goes_only_for_a_pod_that_waits(cluster, namespace):
    rule = {"after": "6s", "action": "evict"}
    with policy(cluster.api, "GPUQuota", "idle", namespaces=[namespace.name], idle=rule):
        namespace.create(on_card(cluster, 0, "busy", "7Gi", burner(0.02)))
        namespace.create(on_card(cluster, 0, "holder", "7Gi"))
        namespace.wait_log("busy", "useful")
        namespace.wait_log("holder", "allocated")
        assert "within 5s" in namespace.wait_event("holder", "GPUIdle")["message"]
        # The notice, and a pass or two of the scheduler.
        time.sleep(8)
        rows = top(cluster, namespace)
        assert rows["busy"]["timePercent"] > 50 and rows["busy"]["idleSeconds"] < 5
        assert rows["holder"]["timePercent"] == 0
        assert "deletionTimestamp" not in namespace.pod("holder")["metadata"]

        namespace.wait_placed(namespace.create(on_card(cluster, 0, "waits", "7Gi")))
        namespace.wait_event("holder", "GPUIdleEvicted")
        told = cluster.gpushare("explain", f"{namespace}/holder", check=False)
        assert f"evicted for pod {namespace}/waits" in " ".join((told.stdout + told.stderr).split())
        assert "deletionTimestamp" not in namespace.pod("busy")["metadata"]
        assert not reasons(namespace, "busy") & {"GPUIdle", "GPUIdleEvicted"}


def arbiters(cluster):
    """Those in the containers of this sandbox's agents, by their IDs on this machine."""
    pods = cluster.system.pods(f"{names.COMPONENT_LABEL}=agent")
    statuses = (s for agent in pods for s in agent["status"].get("containerStatuses", ()))
    ids = [s["containerID"].rpartition("/")[2] for s in statuses if "containerID" in s]
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_arbiter = b"gpushare-arbiter\0" in (folder / "cmdline").read_bytes()
            if is_arbiter and any(i in (folder / "cgroup").read_text() for i in ids):
                found.append(int(folder.name))
    return found


def seconds_until_a_held_card_runs(cluster, index, arbiter):
    """From the arbiter's death. Its agent stands still, or a new arbiter might open the gate."""

    def useful():
        return sum(cluster.machine.useful_seconds(index).values())

    def moves_within(seconds):
        before, began = useful(), time.monotonic()
        while time.monotonic() - began < seconds:
            if useful() != before:
                return time.monotonic() - began
            time.sleep(0.002)
        return None

    agent = int(Path(f"/proc/{arbiter}/stat").read_text().split()[3])
    wait_for(lambda: moves_within(3) and not moves_within(0.15), "a turn to end", interval=0)
    os.kill(agent, signal.SIGSTOP)
    try:
        os.kill(arbiter, signal.SIGKILL)
        seconds = moves_within(3)
        before = useful()
        time.sleep(0.5)
        assert useful() - before > 0.1, "the cap still holds"
        return seconds
    finally:
        os.kill(agent, signal.SIGCONT)


def test_a_labelled_node_divides_time_and_fails_open(cluster, namespace):
    def label(value):
        cluster.api.patch(
            "Node", cluster.node, {"metadata": {"labels": {names.NODE_COMPUTE: value}}}
        )

    def share(name):
        return useful_share(namespace.logs(name), 3)

    def idle_seconds():
        return metric(cluster, "container_gpu_idle_seconds", pod="holder")

    namespace.create(on_card(cluster, 1, "holder", "2Gi"))
    namespace.wait_log("holder", "allocated")
    # A new agent doubts every clock while NVML's samples name a process that has ended.
    wait_for(lambda: idle_seconds() >= SAMPLES_KEPT_SECONDS, "the holder to be idle")
    old_agent, upgraded = agents(cluster)[0]["metadata"]["uid"], time.monotonic()
    with cluster.values({"compute": {"enabled": True}}):
        try:
            assert agents(cluster)[0]["metadata"]["uid"] != old_agent
            assert wait_for(idle_seconds, "its idle time") >= time.monotonic() - upgraded - 2
            assert (inventory(cluster).compute, arbiters(cluster)) == (None, [])
            label("true")
            wait_for(lambda: inventory(cluster).controls_compute, "the node to divide time")

            load = burner(0.01, 20)
            namespace.create(on_card(cluster, 0, "large", "2Gi", load, compute="75%"))
            namespace.create(on_card(cluster, 0, "small", "2Gi", load, compute="25%"))
            namespace.create(
                on_card(cluster, 1, "capped", "2Gi", burner(0.03, 1), compute_limit="3%")
            )
            for name in ("large", "small", "capped"):
                namespace.wait_log(name, "useful")
            time.sleep(4)
            large, small = share("large"), share("small")
            print(f"shares of 75 % and 25 % got {large:.1%} and {small:.1%}")
            assert 0.63 < large / (large + small) < 0.87 and large + small > 0.6
            rows = top(cluster, namespace)
            assert [rows[name]["computePercent"] for name in ("large", "small")] == [75, 25]
            assert rows["small"]["waitingPercent"] > 20
            assert rows["holder"]["computePercent"] is None

            # Its pods keep their shares, though the node takes no more.
            label(None)
            wait_for(lambda: inventory(cluster).compute is None, "the node to withdraw")
            namespace.delete_pod("large", wait=False)
            (arbiter,) = arbiters(cluster)
            seconds = seconds_until_a_held_card_runs(cluster, 1, arbiter)
            print(f"a closed gate opened {seconds * 1000:.0f} ms after the arbiter's death")
            assert seconds < 0.4
            wait_for(lambda: set(arbiters(cluster)) - {arbiter}, "a new arbiter")
            wait_for(lambda: share("small") > 0.85, "one pod alone to get the whole card")
            print(f"alone, the share of 25 % got {share('small'):.1%}")
            assert not any("GPUComputeUncontrolled" in e["reason"] for e in namespace.events())
        finally:
            label(None)
