"""A running container grows, through the real policies, webhook, kubelet, agent and hook."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpushare.model import names
from gpushare.sandbox.api import SandboxApiError
from tests.cluster import faults
from tests.cluster.agent_support import gpu_program
from tests.cluster.cli_support import User, context_of, user_token, users_bound
from tests.cluster.grants import History, booked, offered, overbooked
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.tenants import total_mib

SIZE = names.GPU_MEMORY
ASK = '{"version":1,"sizes":[{"container":"main","gpuMemoryMiB":9000}],"before":{}}'
WANTS_MORE = """
import os
print("refused with", allocate(3072))
while allocate(3072):
    time.sleep(0.1)
print("got it")
while not os.path.exists("/dev/shm/stop"):
    time.sleep(0.1)
os.remove("/dev/shm/stop")
sys.exit()
"""


def annotate(namespace, target, annotations):
    change = {"metadata": {"annotations": annotations}}
    return namespace.api.patch("Pod", target, change, namespace.name)


def test_a_refused_allocation_succeeds_in_the_same_process_after_a_resize(
    cluster, namespace, tmp_path
):
    hard = {f"requests.{SIZE}": "10Gi"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpu"}}
    namespace.create(quota | {"spec": {"hard": hard}})
    wait_for(lambda: namespace.get("ResourceQuota", "gpu")["status"].get("used"), "its status")
    program = gpu_program(3072, WANTS_MORE)
    namespace.create(pod("grows", "4Gi", command=program, restricted=True, restartPolicy="Always"))
    namespace.wait_running("grows")
    assert "got it" not in namespace.wait_log("grows", "refused with 2")

    with users_bound(cluster.api):
        access = context_of(cluster, user_token(namespace))
        user = User(cluster, tmp_path, namespace.name, sandbox=access)
        done = user.run("resize", "grows", "--gpu-memory", "8Gi")
        assert 'grows: container "main" has 8Gi of GPU memory\n' in done.stdout
        assert namespace.wait_log("grows", "got it").count("allocated") == 1
        assert namespace.pod("grows")["status"]["containerStatuses"][0]["restartCount"] == 0

        refused = user.run("resize", "grows", "--gpu-memory", "12Gi", check=False)
        assert refused.returncode == 1
        assert 'not resized: ResourceQuota "gpu": 8Gi of 10Gi in use' in refused.stderr
        assert "holds 8Gi of" in user.json("explain", "grows")["message"]
        (row,) = user.json("top")["containers"]
        assert (row["grantedMiB"], row["overGrant"]) == (8192, False)

    shrunk = namespace.kubectl("annotate", "--overwrite", "pod/grows", f"{SIZE}=4Gi", check=False)
    assert "has 8Gi and cannot shrink to 4Gi" in shrunk.stderr
    for target, forged in (
        ("grows", {names.RESIZE: ASK}),
        ("grows", {SIZE: "9Gi", names.GRANT: "{}"}),
        ("grows", {SIZE: "9Gi", f"{names.MEMORY_PREFIX}main": "9216"}),
        ("grows/status", {SIZE: "9Gi", names.RESIZE: ASK}),
    ):
        with pytest.raises(SandboxApiError, match="cannot be changed"):
            annotate(namespace, target, forged)

    # Kubernetes counts 4Gi for the first pod, and so lets this one be created.
    namespace.wait_event(namespace.create(pod("later", "4Gi")), 'ResourceQuota "gpu": 8Gi of 10Gi')

    namespace.exec("grows", ["touch", "/dev/shm/stop"])
    namespace.wait_pod(
        "grows", lambda now: now["status"]["containerStatuses"][0]["restartCount"], "restart"
    )
    assert wait_for(lambda: total_mib(namespace, "grows"), "the new container") == 8192
    assert [e for e in namespace.events("grows") if e["reason"] == "GPUMemoryOveruse"] == []


def test_racing_resizes_and_binds_overbook_nothing_through_a_failover(cluster, namespace):
    growing = [f"grows-{number}" for number in range(4)]
    for name in growing:
        namespace.create(pod(name, "1Gi", annotations={"gpushare.io/placement": "spread"}))
    for name in growing:
        namespace.wait_running(name)
    history, sizes = History(cluster.api), offered(cluster.api)
    first = faults.leader(cluster)

    def grow(name):
        for gi in range(2, 12):
            with contextlib.suppress(SandboxApiError):
                annotate(namespace, name, {SIZE: f"{gi}Gi"})
            time.sleep(random.Random(f"{name}{gi}").uniform(0.1, 0.5))

    def arrive():
        for number in range(14):
            # They never start, which keeps this quick. Their grants count all the same.
            made = pod(f"new-{number}", "2Gi")
            made["spec"]["containers"][0] |= {"image": "absent", "imagePullPolicy": "Never"}
            wait_for(lambda made=made: namespace.create(made), "admission")
            if number == 4:
                cluster.system.delete_pod(first, wait=False, grace=10)
            time.sleep(0.2)

    with ThreadPoolExecutor(5) as pool:
        for racer in [pool.submit(arrive), *(pool.submit(grow, name) for name in growing)]:
            racer.result()
    faults.leader(cluster, other_than=first)

    def answered():
        pods = [namespace.pod(name) for name in growing]
        return not any(names.RESIZE in p["metadata"]["annotations"] for p in pods) and pods

    grown = wait_for(answered, "every resize to have its answer")
    for each in grown:
        assert f"{booked([each]).total() // 1024}Gi" == each["metadata"]["annotations"][SIZE]
    assert booked(grown).total() > 4 * 1024
    wait_for(lambda: booked(namespace.pods()).total() > 26 * 1024, "the cards to be contended")
    for pods in history.states():
        assert overbooked(pods, sizes) == {}
    cluster.wait_until_serving()
