"""`gpushare usage` against a real Prometheus that holds a known day. Times are in hours."""

import csv
import io
import json
import socket
import subprocess
import threading
import time
import urllib.request
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpushare.cli.main import main
from gpushare.sandbox import sources, tools
from tests.cluster.harness import wait_for
from tests.prometheus import history

GI = 1 << 30
CARD = 80 * GI
NOW = int(time.time()) // 60 * 60
START = NOW - 24 * 3600
FORMULA = "=HYPERLINK(1);@x\x1b[2J"
# Namespace, name, node, from, to, granted and used Gi. None: the driver does not say.
PODS = [
    ("nlp", "train", "a", 1, 11, 40, 30),
    ("nlp", "web-1", "a", 0, 12, 20, 2),
    ("nlp", "web-2", "a", 12, 24, 20, 3),
    ("nlp", "short", "a", 5.9, 6.2, 80, 40),
    # The same name again, soon after.
    ("nlp", "short", "a", 6.3, 6.6, 80, 40),
    ("vision", "notebook", "b", 2, 20, 8, 6),
    ("guests", FORMULA, "b", 3, 5, 40, None),
]
# Small peaks that say nothing of what is needed, in the day before: name, peak Gi and refusals.
UNSIZED = [("crashes", 1, 3), ("unstarted", 0, 0), ("modest", 1, 0)]
RESTART, BOTH_AGENTS, FAILOVER = (6.0, 6.05), (8, 9), (10, 10.02)
B_SILENT, NO_SCHEDULER, NO_PROMETHEUS = (14, 16), (17, 18), (21, 22)


def scrape(at):
    hour = (at - START) / 3600

    def during(start, end):
        return start <= hour < end

    if during(*NO_PROMETHEUS):
        return
    if hour < 0:
        yield from _day_before() if during(-30, -28) else ()
        return
    pods = [pod for pod in PODS if during(pod[3], pod[4])]
    agents = [("a", "a0")] if hour < RESTART[0] else []
    agents += [("a", "a1")] if during(RESTART[1], BOTH_AGENTS[1]) else []
    agents += [("a", "a2")] if hour >= BOTH_AGENTS[0] else []
    agents += [] if during(*B_SILENT) else [("b", "b0")]
    for node, instance in agents:
        target = {"node": node, "instance": instance}
        yield "gpushare_agent_gpu_pods", target, sum(pod[2] == node for pod in pods)
        for namespace, name, _, _, _, granted, used in (pod for pod in pods if pod[2] == node):
            pod = target | {"namespace": namespace, "pod": name}
            container = pod | {"container": "main", "gpu": f"GPU-{node}"}
            yield "gpushare_pod_gpus_granted", pod, granted * GI / CARD
            yield "gpushare_container_gpu_memory_granted_bytes", container, granted * GI
            if used is not None:
                workload = {"workload": f"deployment/{name.partition('-')[0]}"}
                yield "gpushare_pod_gpus_used", pod, used * GI / CARD
                yield "gpushare_container_gpu_memory_peak_bytes", container | workload, used * GI
                yield "gpushare_container_gpu_time_ratio", container, 0.25
    if not during(*FAILOVER) and not during(*NO_SCHEDULER):
        leader = {"instance": "s0" if hour < FAILOVER[0] else "s1"}
        members = [("nlp", "nlp"), ("nlp", "all"), ("guests", "")]
        for namespace, quota in [*members, ("vision", "all" if hour < 12 else "vision")]:
            yield "gpushare_namespace_quota", leader | {"namespace": namespace, "quota": quota}, 1
        for node in {pod[2] for pod in pods}:
            yield "gpushare_node_gpu_pods", leader | {"node": node}, 1


def _day_before():
    yield "gpushare_agent_gpu_pods", {"node": "a"}, len(UNSIZED)
    for name, peak, refusals in UNSIZED:
        container = {"node": "a", "namespace": "lab", "pod": name, "container": "c", "gpu": "G"}
        yield "gpushare_container_gpu_memory_granted_bytes", container, 20 * GI
        yield "gpushare_container_gpu_memory_peak_bytes", container | {"workload": name}, peak * GI
        yield "gpushare_container_refused_allocations_total", container, refusals


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "config.yaml").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "{}:{}".format(*free.getsockname())
    options = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    options += [f"--web.listen-address={address}", "--web.enable-remote-write-receiver"]
    url = f"http://{address}"

    def ready():
        try:
            return urllib.request.urlopen(f"{url}/-/ready").read()
        except OSError:
            return False

    with subprocess.Popen([tools.prometheus(), *options], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(ready, "Prometheus")
            history.write(url, range(START - 30 * 3600 + 7, NOW, 30), scrape)
            yield url
        finally:
            server.kill()


@pytest.fixture
def usage(prometheus, capsys, monkeypatch):
    def run(*arguments, status=0, now=NOW, url=prometheus):
        monkeypatch.setattr("gpushare.cli.usage.time.time", lambda: now)
        assert main(["usage", "--prometheus", url, "--since", "24h", *arguments]) == status
        return capsys.readouterr()

    return run


def report(usage, by, *arguments):
    return json.loads(usage("--by", by, "-o", "json", *arguments).out)


def hours(found, label, figure):
    return {row[label]: row[f"{figure}GpuHours"] for row in found["rows"]}


def test_each_pod_is_within_2_percent_across_a_restart_and_two_agents(usage):
    found = report(usage, "pod")
    # Prometheus was down for an hour of web-2, and b was silent for two of the notebook.
    lasted = {"train": 10, "web-1": 12, "web-2": 11, "short": 0.6, "notebook": 16, FORMULA: 2}
    sizes = {name: (granted, used) for _, name, _, _, _, granted, used in PODS}
    assert hours(found, "pod", "granted") == pytest.approx(
        {name: span * sizes[name][0] / 80 for name, span in lasted.items()}, rel=0.02
    )
    del lasted[FORMULA]
    used = hours(found, "pod", "used")
    assert used.pop(FORMULA) is None
    assert used == pytest.approx(
        {name: span * sizes[name][1] / 80 for name, span in lasted.items()}, rel=0.02
    )
    assert hours(found, "pod", "busy")["train"] == pytest.approx(2.5, rel=0.02)
    unmeasured = {pod: n for pod, n in hours(found, "pod", "unmeasured").items() if n}
    assert unmeasured == pytest.approx({FORMULA: 1}, rel=0.02)


def test_a_namespace_counts_for_each_quota_that_it_was_under_at_the_time(usage):
    nlp = 5 + 23 / 4 + 0.6
    assert hours(report(usage, "namespace"), "namespace", "granted") == pytest.approx(
        {"nlp": nlp, "vision": 1.6, "guests": 1}, rel=0.02
    )
    # The scheduler was not scraped for an hour of web-2 and the notebook.
    assert hours(report(usage, "quota"), "quota", "granted") == pytest.approx(
        {"nlp": nlp - 0.25, "all": nlp - 0.25 + 1, "vision": 0.5, "": 1, "?": 0.35}, rel=0.02
    )


def test_gaps_are_named_and_a_restart_is_none(usage):
    def hour(text):
        return round((datetime.fromisoformat(text).timestamp() - START) / 3600, 1)

    gaps = report(usage, "namespace", "--since", "30h")["gaps"]
    assert [(hour(gap["start"]), hour(gap["end"]), gap["silentNodes"]) for gap in gaps] == [
        (-6, 0, None),
        (*B_SILENT, 1),
        (*NO_PROMETHEUS, None),
    ]
    said = usage("-o", "csv").err
    assert "up to 1 node with GPU pods did not report" in said
    assert "the quota of 0.35 GPU-hours is unknown" in said
    assert "did not say what was used of 1.00 granted GPU-hours" in said


def test_a_smaller_size_goes_by_the_peak_of_all_a_workloads_pods(usage):
    [only] = report(usage, "quota")["suggestions"]
    assert (only["workload"], only["peakMiB"], only["suggestedMiB"]) == (
        "deployment/web",
        3072,
        4096,
    )
    lines = [line.split() for line in usage().out.splitlines()]
    assert ["nlp", "deployment/web", "main", "20Gi", "3Gi", "4Gi"] in lines
    assert ["(no", "quota)", "1.00", "unknown", "unknown"] in lines


def test_no_smaller_size_for_a_workload_that_was_refused_memory_or_never_took_any(usage):
    found = json.loads(usage("-o", "json", now=START - 24 * 3600).out)
    assert [size["workload"] for size in found["suggestions"]] == ["modest"]


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(usage):
    text = usage("--by", "pod", "-o", "csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    [guest] = [row for row in rows if row["namespace"] == "guests"]
    assert (guest["pod"], guest["usedGpuHours"]) == ("'=HYPERLINK(1) @x?[2J", "")
    assert "\x1b" not in usage("--by", "pod").out


def test_a_period_with_no_data_is_an_error_and_not_zero(usage):
    assert "has nothing from gpushare's agents" in usage(status=1, now=START - 3600).err


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("{url}/graph", "with no page after it"),
        ("localhost:9090", "must be a URL such as"),
        ("http://[", "no valid URL"),
    ],
)
def test_a_wrong_address_is_explained(usage, prometheus, address, message):
    assert message in usage(status=1, url=address.format(url=prometheus)).err


def test_a_password_in_the_address_is_never_shown(usage, prometheus):
    address = prometheus.replace("//", "//me:secret@")
    for done in usage(url=f"{address}/"), usage(status=1, url=f"{address}/graph"):
        assert prometheus in done.out + done.err
        assert "secret" not in done.out + done.err
    # A password such as 9090/secret makes the user's name look like the host.
    for mark in "/?#":
        said = usage(status=1, url=f"{prometheus}{mark}secret@prometheus").err
        assert "%2F" in said
        assert "secret" not in said


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "USER:PASSWORD@"), (403, "USER:PASSWORD@"), (504, "Try again")]
)
def test_a_proxy_that_refuses_is_not_taken_for_a_wrong_address(usage, status, advice):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        assert advice in usage(status=1, url=f"http://127.0.0.1:{proxy.server_port}").err


def test_the_recording_rules_count_a_pod_once_while_two_agents_report_it(tmp_path):
    pod = 'node="a",namespace="nlp",pod="p"'
    series = {
        f'gpushare_pod_gpus_{figure}{{{pod},instance="{agent}"}}': f"{value}x{minutes}"
        for figure, value in (("granted", 0.5), ("used", 0.25))
        for agent, minutes in (("old", 70), ("new", 200))
    } | {'gpushare_namespace_quota{namespace="nlp",quota="q"}': "1x200"}
    checks = [
        {
            "expr": f"sum(sum_over_time({level}:gpushare_gpus_{figure}:sum[2h])) / 60",
            "eval_time": "150m30s",
            "exp_samples": [{"labels": "{}", "value": value}],
        }
        for level in ("pod", "namespace", "quota")
        for figure, value in (("granted", 1), ("used", 0.5))
    ]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": checks,
    }
    rules = str(sources.CHART / "files/recording-rules.yaml")
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [rules], "tests": [case]}))
    command = [tools.prometheus("promtool"), "test", "rules", tmp_path / "test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
