"""A real Prometheus, configured from what the chart renders, scrapes the sandbox."""

import json
import re
import signal
import subprocess
import time

import pytest
import yaml

from gpushare.sandbox import sources, tools
from tests.cluster.agent_support import agents, gpu_program, inventory, scrape
from tests.cluster.faults import paused, signal_pod
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod

ADDRESS = "127.0.0.1:9090"
GRAFANA = {
    "$node": ".*",
    "$__rate_interval": "5m",
    "$__range": "5m",
    "$__interval": "1s",
    "$__interval_ms": "1000",
}
TARGET_LABELS = {"namespace": "namespace", "pod": "name"}


@pytest.fixture(scope="module")
def rendered():
    options = [
        f"--set=monitoring.{name}=true" for name in ("podMonitor", "alertRules", "dashboard")
    ]
    command = [tools.helm(), "template", sources.CHART, "--kube-version=1.34.0", *options]
    manifests = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    by_name = {(m["kind"], m["metadata"]["name"]): m for m in yaml.safe_load_all(manifests) if m}
    return {
        "monitor": by_name["PodMonitor", "gpushare"]["spec"],
        "rules": by_name["PrometheusRule", "gpushare"]["spec"],
        "dashboard": json.loads(
            by_name["ConfigMap", "gpushare-dashboard"]["data"]["gpushare.json"]
        ),
    }


def promtool(*arguments, stdin=""):
    command = [tools.prometheus("promtool"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape_config(cluster, monitor):
    """The targets that the PodMonitor selects. Debian's Prometheus has no Kubernetes discovery."""
    (endpoint,) = monitor["podMetricsEndpoints"]
    labels = ",".join(f"{key}={value}" for key, value in monitor["selector"]["matchLabels"].items())
    targets = [
        {
            "targets": [f"{target['status']['podIP']}:{port['containerPort']}"],
            "labels": {key: target["metadata"][field] for key, field in TARGET_LABELS.items()},
        }
        for target in cluster.system.pods(labels)
        for container in target["spec"]["containers"]
        for port in container.get("ports", ())
        if port.get("name") == endpoint["port"]
    ]
    return {
        "job_name": "gpushare",
        "honor_labels": endpoint["honorLabels"],
        "static_configs": targets,
    }


ALERT_CASES = {
    "GpushareGpuUnavailable": {'gpushare_gpu_available{node="n"}': "1x59 0x70"},
    "GpushareNicUnavailable": {'gpushare_nic_available{node="n"}': "1x59 0x70"},
    "GpushareAgentNotRegistered": {'gpushare_agent_registered{node="n"}': "1x59 0x70"},
    "GpushareAgentGone": {'gpushare_agent_problems{node="n"}': "0x110 stale"},
    "GpushareAllocateRefused": {
        'gpushare_agent_allocate_calls_total{result="refused"}': "0x120 1x9"
    },
    "GpushareContainerOverGrant": {'gpushare_container_over_grant{pod="p"}': "0x59 1x70"},
    "GpushareContainerIdle": {'gpushare_container_gpu_idle_seconds{pod="p"}': "0+60x130"},
    "GpushareNoLeader": {"gpushare_leader": "1x59 0x70"},
    "GpushareUnreadableObjects": {'gpushare_unreadable_objects{kind="Pod"}': "0x59 1x70"},
    "GpushareQuotaNearlyFull": {
        'gpushare_quota_gpu_memory_used_bytes{quota="q"}': "50x59 99x70",
        'gpushare_quota_gpu_memory_limit_bytes{quota="q"}': "100x130",
    },
    "GpusharePodsWaiting": {'gpushare_waiting_pods{reason="memory"}': "0x59 2x70"},
}


def test_each_alert_is_quiet_while_all_is_well_and_then_fires(rendered, tmp_path):
    (group,) = rendered["rules"]["groups"]
    assert {rule["alert"] for rule in group["rules"]} == ALERT_CASES.keys()
    (tmp_path / "rules.yaml").write_text(json.dumps(rendered["rules"]))
    promtool("check", "rules", "--lint=all", "--lint-fatal", tmp_path / "rules.yaml")
    case = {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": values}
            for series in ALERT_CASES.values()
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})',
                "eval_time": moment,
                "exp_samples": samples,
            }
            for alert in ALERT_CASES
            for moment, samples in (("59m", []), ("125m", [{"labels": "{}", "value": 1}]))
        ],
    }
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [case]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def check_usage_across_a_restart(cluster, namespace, query):
    """`busy` and `small` run throughout. The command finds Prometheus by its Service."""
    front = {"name": "front", "labels": {"app": "front"}}
    plain = pod("front")
    namespace.create(plain | {"metadata": front, "spec": plain["spec"] | {"hostNetwork": True}})
    service = {"selector": front["labels"], "ports": [{"name": "web", "port": 9090}]}
    namespace.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "prometheus"}, "spec": service}
    )
    for name in ("front", "small"):
        namespace.wait_running(name)
    wait_for(lambda: query("count(gpushare_pod_gpus_used)") == ["2"], "both pods to be scraped")
    started = time.monotonic()
    [agent] = agents(cluster)
    # Frozen first, since a restart can be quicker than one scrape.
    with paused(agent):
        wait_for(lambda: not query("gpushare_agent_gpu_pods"), "the agent to fall silent")
        signal_pod(agent, signal.SIGKILL)
    wait_for(lambda: query("count(gpushare_pod_gpus_used)") == ["2"], "the agent to return")
    seconds = int(time.monotonic() - started)
    found = json.loads(cluster.gpushare("usage", f"--since={seconds}s", "-o", "json").stdout)
    [row] = found["rows"]
    card_seconds = seconds / inventory(cluster).gpus[0].memory_mib
    assert (found["prometheus"], found["gaps"]) == (f"{namespace}/prometheus:web", [])
    assert row["quota"] == "monitored"
    assert row["grantedGpuHours"] * 3600 == pytest.approx(5120 * card_seconds, rel=0.02)
    assert row["usedGpuHours"] * 3600 == pytest.approx((1024 + 470) * card_seconds, rel=0.02)
    cluster.wait_until_serving()


def test_prometheus_scrapes_the_sandbox_and_every_query_has_data(
    cluster, namespace, rendered, tmp_path, request
):
    cluster.wait_until_serving()
    limits = {"namespaces": [namespace.name], "gpuMemory": "8Gi", "rdmaBandwidth": "200Gbps"}
    quota = {"apiVersion": "gpushare.io/v1alpha1", "kind": "GPUQuota", "spec": limits}
    cluster.api.create(quota | {"metadata": {"name": "monitored"}})
    request.addfinalizer(lambda: cluster.api.delete("GPUQuota", "monitored"))
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [scrape_config(cluster, rendered["monitor"])],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    server = cluster.service("prometheus")
    request.addfinalizer(server.kill)
    server.start(
        [
            tools.prometheus(),
            f"--config.file={tmp_path}/prometheus.yaml",
            f"--storage.tsdb.path={tmp_path}/data",
            "--web.listen-address=:9090",
        ]
    )

    def query(expression):
        assert server.running, server.log_tail()
        answer = cluster.http(f"http://{ADDRESS}/api/v1/query", fields={"query": expression})
        if answer.status == 503:
            return []
        assert answer.status == 200, f"{expression}: {answer.data}"
        return [r["value"][1] for r in answer.json()["data"]["result"] if r["value"][1] != "NaN"]

    program = gpu_program(1024, then="allocate(8192)")
    rdma = {"gpushare.io/rdma-bandwidth": "100Gbps"}
    namespace.create(pod("busy", "4Gi", annotations=rdma, command=program))
    targets = cluster.system.pods("app.kubernetes.io/name=gpushare")
    wait_for(lambda: query("sum(up)") == [str(len(targets))], "every pod to be scraped")
    # After the first scrape, so that the decision shows in a rate.
    namespace.create(pod("small", "1Gi"))
    namespace.create(pod("waits", "6Gi"))
    for expression, value in {
        'gpushare_container_gpu_memory_granted_bytes{pod="busy"}': 4 << 30,
        'gpushare_container_gpu_memory_used_bytes{pod="busy"}': (1024 + 470) << 20,
        'gpushare_container_refused_allocations_total{pod="busy"}': 1,
        "sum(gpushare_nic_granted_bytes_per_second)": 12_500_000_000,
        'gpushare_waiting_pods{reason="quota"}': 1,
    }.items():
        wait_for(lambda e=expression, v=value: query(e) == [str(v)], f"{expression} = {value}", 45)

    for panel in rendered["dashboard"]["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", lambda found: GRAFANA[found[0]], target["expr"])
            wait_for(lambda e=expression: query(e), f"data for {expression}", timeout=30)
    check_usage_across_a_restart(cluster, namespace, query)
    for name in set(re.findall(r"gpushare_\w+", json.dumps(rendered["rules"]))):
        assert query(name), f"a rule reads {name}, which nothing exports"
    manual = (sources.CHART.parents[1] / "docs/reference/metrics.md").read_text()
    for target in targets:
        text = scrape(cluster, target)
        promtool("check", "metrics", stdin=text)
        exported = re.findall(r"^# TYPE (gpushare_\w+)(?<!_created) ", text, re.MULTILINE)
        assert [name for name in exported if f"`{name}`" not in manual] == []
