"""How soon the dashboard is usable with 1,000 nodes and 20,000 pods, and its server's memory.

Against `gpushare status -o json`, both from the start of the process. The API server is the tests'
fake one, which answers sooner than a real one and so leaves less time that both share. The browser
is already running. Needs root. Exits 1 if a target is missed.

python -m benchmarks.dashboard [--rounds 3] [--seconds 60] [--picture FILE]
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.scale import OFFERED, TEAMS, collections, gpu_uuid, pod_json
from gpushare.kube.feed import PODS
from gpushare.model.pod import read_pod
from tests.browser.chromium import chromium, new_page, own_network
from tests.dashboards import dashboard, write_kubeconfig
from tests.fakes.http_api import serving
from tests.fakes.installed import InstalledCluster

NODES, WAITING = 1000, 200
MOST_RATIO, MOST_MIB = 1.5, 500
CHANGES_A_SECOND = 20
_UNTIL_FIRST_NODE = """new Promise((painted) => {
  const look = () => document.querySelector(".node")
    ? requestAnimationFrame(() => setTimeout(painted))
    : setTimeout(look, 20);
  look();
})"""


def add_pod(api, pod):
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
    api.create(path, pod)
    path += f"/{pod['metadata']['name']}"
    if "nodeName" in pod["spec"]:
        api.patch(f"{path}/status", {"status": {"phase": "Running"}})
    return path


def fill(api, rng):
    """Gives the paths of the running pods."""
    cluster, running = InstalledCluster(api), []
    for number in range(NODES):
        cluster.agent(f"node-{number}")
        for index in range(8):
            at = {"gpu": gpu_uuid(number, index), "index": index}
            cluster.report(f"node-{number}", "gpu_memory_capacity_bytes", OFFERED << 20, **at)
    for path, items in collections(NODES, rng):
        for item in items:
            if path != PODS:
                api.create(path, item)
                continue
            running.append(add_pod(api, item))
            pod = read_pod(item)
            ((gpu, mib),) = pod.grant.gpu_use().items()
            at = {"namespace": pod.namespace, "pod": pod.name, "container": "main", "gpu": gpu}
            for metric, value in {
                "gpu_memory_granted_bytes": mib << 20,
                "gpu_memory_used_bytes": mib * rng.randrange(20) // 20 << 20,
                "over_grant": 0,
                "refused_allocations_total": 0,
            }.items():
                cluster.report(pod.node, f"container_{metric}", value, **at)
    for _ in range(WAITING):
        add_pod(api, pod_json(rng, mib=OFFERED))
    return running


def status_seconds(kubeconfig):
    command = [
        sys.executable,
        "-m",
        "gpushare",
        "status",
        "-o",
        "json",
        f"--kubeconfig={kubeconfig}",
    ]
    began, before = time.perf_counter(), os.times()
    env = os.environ | {"NO_PROXY": "*", "no_proxy": "*"}
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env=env)
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return time.perf_counter() - began, cpu


def open_until_usable(page, address):
    """The totals and the first nodes are painted."""
    page.goto(address)
    # Playwright's own waits look only twice a second, and search the whole page each time.
    page.evaluate(_UNTIL_FIRST_NODE)
    assert f"{20 * NODES:,} pods on {8 * NODES:,} GPUs" in page.locator(".tiles").text_content()


def usable_seconds(browser, kubeconfig):
    with new_page(browser) as page:
        before, began = browser_cpu_seconds(browser), time.perf_counter()
        with dashboard(kubeconfig) as running:
            open_until_usable(page, running.address)
            passed, cpu = time.perf_counter() - began, cpu_seconds(running.process.pid)
            spent = browser_cpu_seconds(browser)
            return passed, cpu + sum(now - before.get(pid, 0) for pid, now in spent.items())


def browser_cpu_seconds(browser):
    found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return {process["id"]: process["cpuTime"] for process in found}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def keep_open(browser, kubeconfig, api, pods, args):
    """Searches while pods change, and gives the server's peak MiB."""
    with dashboard(kubeconfig) as running, new_page(browser) as page:
        pid, rng = running.process.pid, random.Random(1)
        open_until_usable(page, running.address)
        began = time.perf_counter()
        page.locator(".tile", has_text="used").wait_for(timeout=600_000)
        page.get_by_text("Working out why").first.wait_for(state="detached")
        print(f"use and the first reasons follow after {time.perf_counter() - began:.1f} s")
        if args.picture:
            page.screenshot(path=args.picture)
        began, cpu, searches = time.perf_counter(), cpu_seconds(pid), []
        while time.perf_counter() < began + args.seconds:
            for path in rng.sample(pods, CHANGES_A_SECOND):
                api.patch(path, {"metadata": {"labels": {"round": str(len(searches))}}})
            name, typed = rng.choice(pods).rpartition("/")[2], time.perf_counter()
            page.get_by_label("Search").fill(name)
            page.locator(f".segment:not(.faded)[title*='{name}']").wait_for()
            searches.append(time.perf_counter() - typed)
            time.sleep(1)
        busy = (cpu_seconds(pid) - cpu) / (time.perf_counter() - began)
        print(f"a search: median {median(searches):.2f} s, slowest {max(searches):.2f} s")
        print(f"the server meanwhile: {busy:.0%} of a core")
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median ratio is reported")
    parser.add_argument("--seconds", type=int, default=60, help="how long the page stays open")
    parser.add_argument("--picture", metavar="FILE", help="where to save a screenshot")
    args = parser.parse_args()
    with own_network(), serving() as api, tempfile.TemporaryDirectory() as folder:
        pods = fill(api, random.Random(0))
        print(f"{NODES} nodes, {len(pods)} running pods, {WAITING} waiting, {TEAMS} quotas")
        kubeconfig, ratios = write_kubeconfig(Path(folder), large=api.url), []
        with chromium() as browser:
            for _ in range(args.rounds):
                status, page = status_seconds(kubeconfig), usable_seconds(browser, kubeconfig)
                ratios.append([ours / theirs for ours, theirs in zip(page, status, strict=True)])
                line = (
                    "status {:.1f} s ({:.1f} s of CPU), page {:.1f} s ({:.1f} s with the browser's)"
                )
                print(line.format(*status, *page), flush=True)
            mib = keep_open(browser, kubeconfig, api, pods, args)
    ratio, by_cpu = map(median, zip(*ratios, strict=True))
    print(f"ratio {ratio:.2f} (target: at most {MOST_RATIO}), and by CPU time {by_cpu:.2f}")
    print(f"peak memory {mib} MiB (target: under {MOST_MIB})")
    return ratio > MOST_RATIO or mib >= MOST_MIB


if __name__ == "__main__":
    sys.exit(main())
