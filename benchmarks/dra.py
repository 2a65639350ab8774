"""What the handover by DRA costs. Both parts need root.

python -m benchmarks.dra throughput [--nodes 200] [--pods 400]
    Pods a second through a real API server, controller manager and kube-scheduler.
python -m benchmarks.dra outages [--pods 4] [--rounds 3]
    In a sandbox: how soon held-up pods start once the plugin is back, and then an uninstall.
"""

import argparse
import itertools
import json
import os
import signal
import time
from datetime import datetime

from benchmarks.throughput import NAMESPACE, watch_bindings, workload
from gpushare.admission.injector.tickets import add_tickets
from gpushare.agent.dra.slices import slices_of
from gpushare.model import names
from gpushare.model.request import Request
from gpushare.sandbox import chart, tools
from gpushare.sandbox import cluster as sandbox
from gpushare.sandbox.hardware import parse_gpus, parse_nics
from gpushare.scheduler.dra.templates import template
from tests.cluster.agent_support import agents
from tests.cluster.harness import Cluster, is_ready, wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.many_nodes import ManyNodes, node, render_chart

DRA = "resource.k8s.io/v1"


def bind_rate(fleet: ManyNodes, count: int, tickets: bool, claims_first: bool) -> float:
    """The clock runs from the first Binding to the last."""
    pods = workload(count)
    for each in pods if tickets else ():
        request = Request.from_json(each["metadata"]["annotations"][names.REQUEST])
        add_tickets(each, request, keep_rdma_handles=False)
    fleet.create_all(pods, NAMESPACE)
    fleet.start_gpushare()
    controllers = fleet.plane.service("kube-controller-manager")
    command = [tools.kubernetes(controllers.name), f"--kubeconfig={fleet.plane.kubeconfig}"]
    command += ["--controllers=resourceclaim-controller", "--leader-elect=false", "--secure-port=0"]
    if claims_first:
        controllers.start([*command, "--kube-api-qps=500"])
        wait_for(lambda: len(fleet.api.list("ResourceClaim")) == count, "the claims", interval=2)
    with watch_bindings(fleet) as watch:
        scheduler = fleet.plane.start_scheduler(fleet.kube_scheduler_config)
        if tickets and not claims_first:
            fleet.wait_leading()
            controllers.start(command)
        times = [time.monotonic() for _ in itertools.islice(watch.stdout, count)]
        os.killpg(watch.pid, signal.SIGTERM)
    scheduler.stop()
    return (len(times) - 1) / (times[-1] - times[0])


def throughput(args: argparse.Namespace) -> None:
    device_class = render_chart("--set=deviceHandover=dra", "--kube-version=1.34.0")[
        "DeviceClass", names.TICKET_CLASS
    ]
    cases = {
        "noTickets": (False, False),
        "claimsAlreadyMade": (True, True),
        "claimsMadeAtTheDefaultRate": (True, False),
    }
    for case, (tickets, claims_first) in cases.items():
        with ManyNodes.running() as fleet:
            head = {"apiVersion": "v1", "kind": "Namespace"}
            fleet.api.create(head | {"metadata": {"name": NAMESPACE}})
            every = [f"n{i:04}" for i in range(args.nodes)]
            fleet.create_all(node(name, *[80] * 8, cpu=96) for name in every)
            if tickets:
                head = {"apiVersion": DRA, "kind": "ResourceSlice"}
                fleet.create_all(head | each for name in every for each in slices_of(name))
                fleet.api.create(device_class)
                head = {"apiVersion": DRA, "kind": "ResourceClaimTemplate"}
                fleet.api.create(head | template("0"), NAMESPACE)
            rate = bind_rate(fleet, args.pods, tickets, claims_first)
            print(json.dumps({"case": case, "podsPerSecond": round(rate, 1)}), flush=True)


def seconds_to_start(cluster: Cluster, count: int, round_number: int) -> float:
    """From the plugin's registration until the last pod is seen to be ready."""
    namespace = cluster.create_namespace(f"held-{round_number}")
    selector = {"spec": {"template": {"spec": {"nodeSelector": {"example.com/nowhere": "true"}}}}}
    # Nothing is placed without an agent, so the pods are bound first, and wait for a volume.
    volumes = [{"name": "go", "configMap": {"name": "go"}}]
    for number in range(count):
        made = pod(f"p{number}", "1Gi", volumes=volumes)
        made["spec"]["containers"][0]["volumeMounts"] = [{"name": "go", "mountPath": "/go"}]
        namespace.create(made)
    for each in namespace.pods():
        namespace.wait_placed(each)
    cluster.api.patch("DaemonSet", "gpushare-agent", selector, chart.NAMESPACE)
    wait_for(lambda: not cluster.system.pods(f"{names.COMPONENT_LABEL}=agent"), "no agent")
    namespace.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "go"}})
    for each in namespace.pods():
        namespace.wait_event(each, "is not registered")
    selector["spec"]["template"]["spec"]["nodeSelector"]["example.com/nowhere"] = None
    cluster.api.patch("DaemonSet", "gpushare-agent", selector, chart.NAMESPACE)
    wait_for(lambda: all(map(is_ready, namespace.pods())), "the held pods")
    started = time.time()
    name = agents(cluster)[0]["metadata"]["name"]
    log = cluster.system.kubectl("logs", "--timestamps", name).stdout
    line = next(line for line in log.splitlines() if "registered the DRA driver" in line)
    namespace.remove()
    cluster.wait_until_serving()
    return started - datetime.fromisoformat(line.split()[0]).timestamp()


def uninstall(cluster: Cluster) -> dict[str, object]:
    namespace = cluster.create_namespace("left")
    namespace.wait_running(namespace.create(pod("running", "1Gi")))
    namespace.wait_event(namespace.create(pod("waiting", "100Gi")), "FailedScheduling")
    cluster.run(
        tools.helm(), "uninstall", chart.RELEASE, f"--namespace={chart.NAMESPACE}", "--wait"
    )
    time.sleep(10)
    outlived = is_ready(namespace.pod("running"))
    began = time.monotonic()
    for name in ("running", "waiting"):
        namespace.delete_pod(name)
    seconds = time.monotonic() - began
    wait_for(lambda: not cluster.system.pods(), "the agent to go")
    for kind in ("ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"):
        wait_for(lambda kind=kind: not cluster.api.list(kind), f"each {kind} to go")
    folders = ("/run/cdi", "/var/lib/kubelet/plugins_registry")
    left = [str(p) for f in folders for p in cluster.first_node.namespaces.path(f).iterdir()]
    return {"podOutlivedUninstall": outlived, "secondsToDelete": round(seconds, 1), "left": left}


def outages(args: argparse.Namespace) -> None:
    started = sandbox.up(parse_gpus("2x16Gi"), parse_nics("2x200"))
    try:
        cluster = Cluster(started.namespaces)
        cluster.upgrade({"deviceHandover": "dra"})
        for number in range(args.rounds):
            seconds = seconds_to_start(cluster, args.pods, number)
            print(json.dumps({"secondsToStart": round(seconds, 1)}), flush=True)
        print(json.dumps(uninstall(cluster)))
    finally:
        sandbox.down()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = parser.add_subparsers(required=True)
    for run, defaults in (
        (throughput, {"nodes": 200, "pods": 400}),
        (outages, {"pods": 4, "rounds": 3}),
    ):
        part = parts.add_parser(run.__name__)
        part.set_defaults(run=run)
        for flag, default in defaults.items():
            part.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
