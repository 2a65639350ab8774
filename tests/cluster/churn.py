"""Replaces pods without pause on three nodes while faults strike, and gathers all that goes wrong.

Each node has at most one fault at a time, and so has the control plane, but they overlap.
"""

import json
import math
import random
import shutil
import threading
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gpushare.sandbox import chart
from gpushare.sandbox.api import SandboxApiError
from tests.cluster import faults
from tests.cluster.churn_audit import STUCK_SECONDS, Audit
from tests.cluster.churn_load import Load, quota_of, teams_for
from tests.cluster.grants import History, offered
from tests.cluster.harness import Cluster, is_ready, wait_for
from tests.cluster.harness_pods import pod

_PROGRESS_SECONDS = 15
# By how many faults the pods may be ahead before they slow down.
_LEAD = 12
_FINDINGS_WITH_EVIDENCE = 20
_MOST_REPEATS = 10


def chart_values(handover):
    """The schedulers stay on the first node, as only there can their traffic be cut."""
    return {
        "deviceHandover": handover,
        "scheduler": {"nodeSelector": {"kubernetes.io/hostname": Cluster.node}},
        "queue": {"patienceSeconds": 20},
    }


class Strike(NamedTuple):
    fault: str
    # A node's number, for a fault of a node.
    node: int | None = None

    @property
    def parts(self):
        """None stands for the control plane, of which the first node has the schedulers."""
        return {0, None} if self == ("reboot", 0) else {self.node}


def every_kind_in_turn(count, nodes, rng):
    """In each round, each fault of the cluster strikes once, and each fault of a node on each."""
    kinds = [Strike(name) for name in faults.OF_THE_CLUSTER]
    kinds += [Strike(name, node) for name in faults.OF_A_NODE for node in range(nodes)]
    rounds = math.ceil(count / len(kinds))
    return [strike for _ in range(rounds) for strike in rng.sample(kinds, len(kinds))][:count]


class Churn:
    """``make_namespace`` is given each team's name. ``values`` are the chart's, as installed."""

    def __init__(self, cluster, make_namespace, values, evidence, seed=1, progress=print):
        self._cluster, self._nodes, self._values = cluster, cluster.nodes, values
        sizes = offered(cluster.api)
        teams = teams_for([mib for (_, name), mib in sizes.items() if name.startswith("GPU-")])
        self._teams = {make_namespace(name): team for name, team in teams.items()}
        self._evidence, self._progress, self._rng = evidence, progress, random.Random(seed)
        cards = {node.name: [gpu.uuid for gpu in node.machine.gpus] for node in self._nodes}
        teams = {namespace.name: team for namespace, team in self._teams.items()}
        handover = values.get("deviceHandover", "envvar")
        self.audit = Audit(handover, teams, sizes, cards)
        # How long each fault took, by its name, and what went wrong in the harness itself.
        self.struck, self.slips = defaultdict(list), Counter()
        self._pods, self._striking, self._saved = [], {}, 0
        self._started = self._told = time.monotonic()
        # How many pods or gangs a team may start in one step.
        self._pace = 0
        self._stop = threading.Event()

    def run(self, pods, strikes, seconds=math.inf, enough=lambda: True):
        """Until all faults have struck, that many pods were granted and ``enough`` says so."""
        self._evidence.mkdir(parents=True, exist_ok=True)
        names = [node.name for node in self._nodes]
        loads = [Load(team, namespace, names) for namespace, team in self._teams.items()]
        steps = [partial(self._watch, History(self._cluster.api)), self._end_back_offs]
        steps += [partial(self._replace_pods, load) for load in loads]
        workers = [threading.Thread(target=self._repeat, args=(s,), daemon=True) for s in steps]
        try:
            self._set_quotas()
            self._pace = None
            for worker in workers:
                worker.start()
            self._strike_all(pods, list(strikes), self._started + seconds, enough)
            self._pace = 0
            self._phase("the cluster did not recover", self._recover)
            self._phase("stuck", self._drain)
            self._phase("left booked", self._take_everything)
        finally:
            self._stop.set()
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(70)
            self._keep_evidence()
            self._save_result()
            if self.audit.findings or self.slips:
                self._keep_logs()
            with suppress(SandboxApiError):
                self._delete_quotas()

    def findings(self):
        found = list(self.audit.findings.items())
        return [f"{kind}: {subject}: {words}" for (kind, subject), (words, _) in found]

    def result(self):
        audit = self.audit
        return {
            "minutes": round((time.monotonic() - self._started) / 60, 1),
            "podsGranted": len(audit.granted),
            "ofThemWithPartOfAGpu": sum(map(_shares, list(audit.granted.values()))),
            "podsCheckedInside": len(audit.checked),
            "faults": sum(map(len, list(self.struck.values()))),
            "countAndMeanSecondsByFault": {
                name: f"{len(times)} x {sum(times) / len(times):.1f}"
                for name, times in sorted(self.struck.items())
            },
            "statesChecked": audit.states,
            "gapsInTheRecord": audit.gaps,
            "longestWaitForRoomSeconds": round(audit.longest_wait),
            "podsByWhatBefellThem": {what: len(of) for what, of in list(audit.befell.items())},
            "slipsOfTheHarness": dict(self.slips),
            "findings": self.findings(),
        }

    def _save_result(self):
        """Also as it goes, for a run that is killed."""
        (self._evidence / "result.json").write_text(json.dumps(self.result(), indent=2))

    def _strike_all(self, pods, planned, deadline, enough):
        total, begun, repeats = len(planned), 0, 0
        granted, advanced, calm_at = 0, time.monotonic(), 0
        with ThreadPoolExecutor(len(self._nodes) + 1) as pool:
            while planned or self._striking or granted < pods or not enough():
                time.sleep(0.2)
                self._tell_progress()
                now = time.monotonic()
                if len(self.audit.granted) > granted:
                    granted, advanced = len(self.audit.granted), now
                if now - advanced > STUCK_SECONDS:
                    self.audit.find("stuck", "the run", f"no grant for {STUCK_SECONDS} s")
                    break
                if now > deadline:
                    self.audit.find("cut short", "the run", "its time was up")
                    break
                for future in [future for future in self._striking if future.done()]:
                    strike = self._striking.pop(future)
                    calm_at = granted if None in strike.parts else calm_at
                    if not future.result() and (repeats := repeats + 1) <= _MOST_REPEATS:
                        planned.append(strike)
                busy = {part for strike in self._striking.values() for part in strike.parts}
                # Work must be seen to go on between two faults of the control plane.
                busy |= set() if granted > calm_at else {None}
                for strike in planned[:_LEAD]:
                    if not busy & strike.parts and granted > pods * begun // (total + _LEAD // 4):
                        planned.remove(strike)
                        scene_rng = random.Random(self._rng.random())
                        self._striking[pool.submit(self._strike, strike, scene_rng)] = strike
                        begun += 1
                    busy |= strike.parts
                ahead = granted * total > pods * min(total, begun + _LEAD)
                self._pace = 1 if ahead and (planned or self._striking) else None
        self._striking.clear()

    def _strike(self, strike, rng):
        """Whether it struck. One that the harness could not bring about is tried again later."""
        node, started = self._nodes[strike.node or 0], time.monotonic()
        name = strike.fault if strike.node is None else f"{strike.fault} on {node.name}"
        deaths = {}
        if strike.fault == "reboot":
            deaths = self.audit.rebooted
        elif strike.fault.startswith(("kill_kubelet", "restart_kubelet")):
            deaths = self.audit.kubelet_died
        deaths[node.name] = math.inf
        self._note(f"begin {name}")
        try:
            fault = (faults.OF_A_NODE | faults.OF_THE_CLUSTER)[strike.fault]
            fault(faults.Scene(self._cluster, rng, node, self._values))
        except Exception as error:
            self._note(traceback.format_exc())
            if not str(error).startswith("waited "):
                self.slips[f"{strike.fault}: {error!r:.200}"] += 1
                return False
            self.audit.find("no recovery", f"{name} at {self._clock()}", str(error))
        finally:
            deaths[node.name] = time.time()
            self._note(f"end {name}")
        self.struck[strike.fault].append(time.monotonic() - started)
        return True

    def _repeat(self, step):
        while not self._stop.is_set():
            try:
                step()
            except SandboxApiError as error:
                self._note(f"a request failed: {error}")
                time.sleep(0.5)
            except Exception as error:
                self._note(traceback.format_exc())
                self.slips[f"{error!r:.200}"] += 1
                time.sleep(1)

    def _watch(self, history):
        for changed, self._pods in history.changes(across_restarts=True):
            self._note(_summary(changed) if changed else "a gap in the record")
            self.audit.see(changed, self._pods, time.time())
        self.audit.look_for_stuck(self._pods, time.time())

    def _replace_pods(self, load):
        load.step(self._pace)
        time.sleep(4 if self._pace == 1 else 1)

    def _end_back_offs(self):
        # A crashed container's log would go with its pod.
        self._keep_evidence()
        faults.end_back_offs(self._cluster)
        faults.refresh_endpoints(self._cluster)
        time.sleep(2)

    def _phase(self, kind, check):
        self._progress(f"{self._clock()}  checking for: {kind}")
        try:
            check()
        except (AssertionError, SandboxApiError) as error:
            self.audit.find(kind, "at the end", str(error)[:500])
            for left in self._ours():
                self.audit.find("left", left["metadata"]["name"], _summary(left), left)

    def _set_quotas(self):
        api = self._cluster.api
        for namespace, team in self._teams.items():
            api.apply(quota_of(team, namespace.name))
        for namespace in self._teams:
            wait_for(lambda name=namespace.name: api.get("GPUQuota", name).get("status"), "a quota")

    def _delete_quotas(self):
        for namespace in self._teams:
            self._cluster.api.delete("GPUQuota", namespace.name)

    def _recover(self):
        for node in self._nodes:
            node.power_on()
        self._cluster.wait_for_nodes(*self._nodes)

    def _drain(self):
        """Every pod that waits gets its run, and those that stayed are running on their grants."""

        def lasting():
            left = self._ours()
            stay = all(p["metadata"]["labels"]["churn"] == "lasting" and is_ready(p) for p in left)
            return [left] if stay else None

        (left,) = wait_for(lasting, "every pod to have run", STUCK_SECONDS, 0.5)
        self._empty()
        uids = {found["metadata"]["uid"] for found in left}
        wait_for(lambda: uids <= self.audit.checked, "the reports of the pods that stayed", 30)

    def _take_everything(self):
        """On each node, one pod can have every GPU and NIC."""
        self._empty()
        self._delete_quotas()
        namespace = next(n for n, team in self._teams.items() if team.borrows)
        count = str(len(self._cluster.machine.gpus))
        asks = {"gpushare.io/gpu-count": count, "gpushare.io/rdma-bandwidth": "400Gbps"}
        made = [
            namespace.create(pod(f"everything-{node.name}", annotations=asks))
            for node in self._nodes
        ]
        for each in made:
            namespace.wait_running(each)
        self._empty()
        if self._values.get("deviceHandover") == "dra":
            api, names = self._cluster.api, [each.name for each in self._teams]
            wait_for(lambda: not any(api.list("ResourceClaim", n) for n in names), "claims to go")
            folders = [node.namespaces.path("/run/cdi") for node in self._nodes]
            wait_for(lambda: not [s for f in folders for s in f.glob("gpushare*")], "specs to go")

    def _empty(self):
        for namespace in self._teams:
            self._cluster.api.delete("Pod", None, namespace.name, gracePeriodSeconds=1)
        wait_for(lambda: not any(n.pods() for n in self._teams), "the pods to go", interval=0.5)

    def _ours(self):
        return list(filter(self.audit.covers, self._pods))

    def _clock(self):
        return f"{time.monotonic() - self._started:4.0f} s"

    def _tell_progress(self):
        if time.monotonic() - self._told >= _PROGRESS_SECONDS:
            self._told = time.monotonic()
            self._save_result()
            self._progress(
                f"{self._clock()}  {len(self.audit.granted)} pods, "
                f"{sum(map(len, list(self.struck.values())))} faults, "
                f"{len(self.audit.findings)} findings; "
                f"now: {', '.join(strike.fault for strike in self._striking.values()) or '-'}"
            )

    def _note(self, line):
        with (self._evidence / "journal.txt").open("a") as journal:
            journal.write(f"{time.strftime('%T', time.gmtime())} {line}\n")

    def _keep_evidence(self):
        """Of each new finding: its pod as it was then, that pod's events, and the chart's logs."""
        for (kind, subject), (words, found) in list(self.audit.findings.items())[self._saved :]:
            self._saved += 1
            self._progress(f"{self._clock()}  FOUND {kind}: {subject}: {words}")
            if self._saved > _FINDINGS_WITH_EVIDENCE:
                continue
            path = self._evidence / f"finding-{self._saved}.txt"
            with path.open("w") as file, suppress(SandboxApiError):
                print(kind, subject, words, json.dumps(found, indent=1), sep="\n", file=file)
                if found:
                    print(*self._history_of(found), sep="\n", file=file)
                print(chart.describe(self._cluster.api, log_lines=150), file=file)

    def _history_of(self, found):
        api, name = self._cluster.api, found["metadata"]["name"]
        namespace = found["metadata"]["namespace"]
        for event in api.list("Event", namespace, fieldSelector=f"involvedObject.name={name}"):
            yield f"{event['metadata']['creationTimestamp']} {event['reason']} {event['message']}"
        path = api.path("Pod", f"{name}/log", namespace)
        for each in found["spec"]["containers"]:
            yield api.request("GET", path, container=each["name"], previous="true", timeout=5).text

    def _keep_logs(self):
        """The sandbox takes them with it."""
        folder = self._cluster.folder
        for log in [*folder.glob("*.log"), *folder.glob("nodes/*/*.log")]:
            shutil.copy(log, self._evidence / f"{log.parent.name}-{log.name}")


def _shares(grant):
    return any(each["gpus"] and not each["whole"] for each in grant["containers"])


def _summary(found):
    metadata, status = found["metadata"], found["status"]
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = [part.get("reason", state) for c in containers for state, part in c["state"].items()]
    unmet = [c for c in status.get("conditions", ()) if c["type"] == "PodScheduled"]
    words = (
        f"{metadata['namespace']}/{metadata['name']}",
        found["spec"].get("nodeName") or "".join(c.get("message", "") for c in unmet),
        status["phase"],
        *states,
        status.get("message"),
        "deleting" if "deletionTimestamp" in metadata else None,
    )
    return " ".join(filter(None, words))
