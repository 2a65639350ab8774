"""What must hold of every state of the pods in a fault run. It shares no code with the ledger."""

import re
from collections import Counter, defaultdict
from datetime import datetime

from tests.cluster.grants import booked, grant_of, overbooked

# Faults on one node may follow each other, and the kubelet backs off after a failed start.
STUCK_SECONDS = 240
_HANDLES = {"gpushare.io/gpu-memory-blocks", "gpushare.io/rdma-gbps"}


def mismatch(granted, report, cards, whole=False):
    """How what a container reported differs from its grant. ``cards`` has its node's UUIDs."""
    files, nics, limits = re.search(r"FILES(.*)NICS(.*)LIMITS(.*)END", report, re.S).groups()
    seen = (
        sorted(cards[int(index)] for index in re.findall(r"/dev/nvidia(\d+)", files)),
        sorted(re.findall(r"mlx5_\d+", nics)),
        len(re.findall(r"uverbs\d", files)),
        sorted((uuid, int(size)) for uuid, size in re.findall(r"(GPU-\S+) (\d+)", limits)),
    )
    expected = (
        sorted(gpu["uuid"] for gpu in granted["gpus"]),
        sorted(nic["name"] for nic in granted["nics"]),
        len(granted["nics"]),
        [] if whole else sorted((gpu["uuid"], gpu["memoryMiB"] << 20) for gpu in granted["gpus"]),
    )
    return None if seen == expected else (seen, expected)


class Audit:
    """``teams`` is by namespace, ``sizes`` as from ``offered``, and ``cards`` by node."""

    def __init__(self, handover, teams, sizes, cards):
        self._handover, self._teams, self._sizes, self._cards = handover, teams, sizes, cards
        # By kind and subject, so that each is told once: the words, and the pod if there is one.
        self.findings = {}
        # Both of pods' UIDs. The second has those that passed the check from the inside.
        self.granted, self.checked = {}, set()
        # Pods' UIDs by what befell them, where that is no fault, or a documented limit.
        self.befell = defaultdict(set)
        self.states = self.gaps = 0
        self.longest_wait = 0.0
        # By node: when its last reboot, and the last death of its kubelet, was over.
        self.rebooted, self.kubelet_died = defaultdict(float), defaultdict(float)
        self._holders = frozenset()
        self._since = {}

    def covers(self, pod):
        metadata = pod["metadata"]
        return metadata["namespace"] in self._teams and "churn" in metadata.get("labels", ())

    def find(self, kind, subject, words, pod=None):
        self.findings.setdefault((kind, subject), (words, pod))

    def see(self, changed, pods, now):
        """``changed`` is None after a gap in the record."""
        self.states += 1
        self.gaps += changed is None
        ours = list(filter(self.covers, pods))
        for pod in pods if changed is None else [changed]:
            if self.covers(pod):
                self._see_pod(pod, now)
            elif pod["metadata"]["namespace"] == "gpushare":
                self._see_role(pod)
        holders = frozenset(p["metadata"]["uid"] for p in ours if _node(p) and not _ended(p))
        # Only a new holder can add to what is booked.
        if holders - self._holders:
            self._check_bookings(ours)
        self._holders = holders

    def look_for_stuck(self, pods, now):
        ours = list(filter(self.covers, pods))
        begun = {_party(pod) for pod in ours if _node(pod)}
        waits = {}
        for pod in ours:
            if "deletionTimestamp" in pod["metadata"]:
                waits[_name(pod), "is being deleted"] = pod
            elif _node(pod) and pod["status"]["phase"] == "Pending":
                waits[_name(pod), "has a node and does not start"] = pod
            elif not _node(pod) and _party(pod) in begun:
                waits[_name(pod), "waits while others of its gang hold room"] = pod
        self._since = {key: self._since.get(key, now) for key in waits}
        for (name, what), since in self._since.items():
            if now - since > STUCK_SECONDS:
                self.find("stuck", name, f"{what}, for {STUCK_SECONDS} s", waits[name, what])

    def _check_bookings(self, pods):
        for (node, device), (used, size) in overbooked(pods, self._sizes).items():
            holders = ", ".join(_name(pod) for pod in pods if (node, device) in booked([pod]))
            self.find("overbooked", f"{node}/{device}", f"{used} of {size}, by {holders}")
        for namespace, team in self._teams.items():
            use = booked(pod for pod in pods if pod["metadata"]["namespace"] == namespace)
            mib = sum(amount for (_, name), amount in use.items() if name.startswith("GPU-"))
            if mib > team.most_mib or use.total() - mib > team.most_gbps:
                self.find("over quota", namespace, f"{mib} MiB and {use.total() - mib} Gb/s")
        sizes = Counter(map(_party, pods))
        for pod in pods:
            size = int(pod["metadata"]["annotations"].get("gpushare.io/gang-size", 1))
            if _node(pod) and sizes[_party(pod)] == size > 1:
                self.befell["placed in a gang"].add(pod["metadata"]["uid"])

    def _see_role(self, pod):
        """kube-scheduler exits with 1 when it loses its Lease. Our own programs never should."""
        for status in pod["status"].get("containerStatuses", ()):
            crashed = any(run["exitCode"] == 1 for run in _runs(status))
            if crashed and status["name"] != "kube-scheduler":
                self.find("crashed", _name(pod), f"{status['name']} exited with 1", pod)

    def _see_pod(self, pod, now):
        uid, status = pod["metadata"]["uid"], pod["status"]
        if not _node(pod):
            return
        if not (grant := grant_of(pod)):
            self.find("wrong grant", _name(pod), "it is bound with none", pod)
            return
        if uid not in self.granted:
            self.longest_wait = max(self.longest_wait, now - _created(pod))
        if self.granted.setdefault(uid, grant) != grant:
            self.find("wrong grant", _name(pod), "its grant changed", pod)
        if any(c["type"] == "DisruptionTarget" for c in status.get("conditions", ())):
            self._see_eviction(pod)
        if _is_stranded(pod) and "deletionTimestamp" in pod["metadata"]:
            self.befell["deleted while its kubelet could not start it again"].add(uid)
        if status["phase"] == "Failed" and status.get("reason"):
            self._see_refusal(pod)
            return
        for container in status.get("containerStatuses", ()):
            self._see_reports(pod, container, grant)
        # The kubelet ends a deleted pod's containers in any way that it must.
        if "deletionTimestamp" not in pod["metadata"]:
            self._see_endings(pod)

    def _see_eviction(self, pod):
        if self._teams[pod["metadata"]["namespace"]].borrows:
            self.befell["evicted while borrowing"].add(pod["metadata"]["uid"])
        else:
            self.find("guarantee broken", _name(pod), "evicted within its guarantee", pod)

    def _see_refusal(self, pod):
        limits = {k for c in pod["spec"]["containers"] for k in c["resources"].get("limits", ())}
        handles, status = limits & _HANDLES, pod["status"]
        # The kubelet may refuse whatever has handles. Only these have a right to any.
        allowed = {"dra": set(), "runtime": {"gpushare.io/rdma-gbps"}}.get(self._handover, _HANDLES)
        if handles and handles <= allowed and not re.search("overbook|no grant", status["message"]):
            what = "RDMA" if "gpushare.io/rdma-gbps" in handles else "GPU"
            self.befell[f"refused by a kubelet for its {what} handles"].add(pod["metadata"]["uid"])
        else:
            self.find("refused", _name(pod), f"{status['reason']}: {status['message']}", pod)

    def _see_reports(self, pod, container, grant):
        (granted,) = (c for c in grant["containers"] if c["name"] == container["name"])
        whole = "gpushare.io/gpu-memory" not in pod["metadata"]["annotations"]
        for report in (run.get("message", "") for run in _runs(container)):
            if re.search(r"FILES.*END", report, re.S):
                if wrong := mismatch(granted, report, self._cards[_node(pod)], whole):
                    self.find("wrong grant", _name(pod), f"saw, and was granted: {wrong}", pod)
                else:
                    self.checked.add(pod["metadata"]["uid"])

    def _see_endings(self, pod):
        """A container that should go on has ended, or one has failed."""
        uid, status, once = pod["metadata"]["uid"], pod["status"], _runs_once(pod)
        ended = [run for c in status.get("containerStatuses", ()) for run in _runs(c)]
        injectors = [run for c in status.get("initContainerStatuses", ()) for run in _runs(c)]
        bad = [run for run in ended if run["exitCode"] or not once]
        for run in bad + [run for run in injectors if run["exitCode"]]:
            ended_at = _seconds(run.get("finishedAt") or pod["metadata"]["creationTimestamp"])
            if ended_at < self.rebooted[_node(pod)] and run["exitCode"] != 1:
                what = "ended by a power cut" if once else "restarted after a power cut"
                self.befell[what].add(uid)
            elif _created(pod) < self.kubelet_died[_node(pod)] and _start_was_cut(run):
                self.befell["start cut short by a dying kubelet"].add(uid)
            else:
                self.find("container ended", _name(pod), str(run), pod)


def _runs(status):
    states = (status["state"], status.get("lastState", {}))
    return [state["terminated"] for state in states if "terminated" in state]


def _start_was_cut(run):
    """Its start was called off, or it has left no report and did not fail by itself."""
    killed = "FILES" not in run.get("message", "") and run["exitCode"] in (137, 255)
    return killed or run.get("reason") == "StartError"


def _is_stranded(pod):
    status = pod["status"]
    made = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    conditions = {each["type"]: each.get("status") for each in status.get("conditions", ())}
    lost = conditions.get("PodReadyToStartContainers") == "False" and status["phase"] == "Pending"
    return lost and _runs_once(pod) and any("containerID" in each for each in made)


def _runs_once(pod):
    return pod["spec"]["restartPolicy"] == "Never"


def _created(pod):
    return _seconds(pod["metadata"]["creationTimestamp"])


def _seconds(time):
    return datetime.fromisoformat(time).timestamp()


def _ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def _node(pod):
    return pod["spec"].get("nodeName")


def _party(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["labels"].get("party")


def _name(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
