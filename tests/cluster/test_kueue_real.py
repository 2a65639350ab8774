"""A real Kueue, with the queue and the Job of deploy/examples.

GPUSHARE_KUEUE_BIN names a folder with Kueue's program ``manager`` and its source's ``config``.
"""

import base64
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from gpushare.model import names
from gpushare.model.quantity import parse_quantity
from gpushare.sandbox.images import WORKLOAD
from tests.cluster.harness import wait_for
from tests.cluster.test_move_in import EXAMPLES, example
from tests.cluster.test_volcano_real import THEN_IDLE

FOLDER = os.environ.get("GPUSHARE_KUEUE_BIN", "")
pytestmark = pytest.mark.skipif(not FOLDER, reason="GPUSHARE_KUEUE_BIN is not set")

COMPONENTS = Path(FOLDER, "config/components")
PORT = 9444
# Its metrics' certificate has a fixed path, so it gets an /etc of its own.
OWN_ETC = (
    'mount -t tmpfs none /etc; mkdir -p /etc/kueue/metrics; ln -s "$0" /etc/kueue/metrics/certs'
)


@pytest.fixture
def kueue(cluster, tmp_path):
    for suffix in ("crt", "key"):
        (tmp_path / f"tls.{suffix}").write_bytes((cluster.pki / f"apiserver.{suffix}").read_bytes())
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": "default",
        "health": {"healthProbeBindAddress": "127.0.0.1:9445"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": PORT, "certDir": str(tmp_path)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "featureGates": {"VisibilityOnDemand": False},
        "integrations": {"frameworks": ["batch/job"]},
        "resources": {"excludeResourcePrefixes": [names.GPU_MEMORY_BLOCKS]},
    }
    (tmp_path / "kueue.yaml").write_text(yaml.safe_dump(configuration))
    with ExitStack() as stack:
        cluster.kubectl("apply", "--server-side", "-f", COMPONENTS / "crd/bases")
        stack.callback(cluster.kubectl, "delete", "--wait=false", "-f", COMPONENTS / "crd/bases")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        service = cluster.service("kueue")
        command = [Path(FOLDER, "manager"), f"--config={tmp_path}/kueue.yaml"]
        command += [f"--kubeconfig={cluster.kubeconfig}"]
        service.start(["unshare", "-m", "sh", "-ec", f'{OWN_ETC}; exec "$@"', tmp_path, *command])
        stack.callback(service.kill)
        stack.callback(lambda: print(service.log_tail(15)))
        for webhooks in job_webhooks(cluster):
            cluster.api.create(webhooks)
            stack.callback(cluster.api.delete, webhooks["kind"], "kueue")
        yield


def job_webhooks(cluster):
    authority = base64.b64encode((cluster.pki / "ca.crt").read_bytes()).decode()
    for found in yaml.safe_load_all((COMPONENTS / "webhook/manifests.yaml").read_text()):
        (hook,) = (h for h in found["webhooks"] if h["name"] in ("mjob.kb.io", "vjob.kb.io"))
        url = f"https://127.0.0.1:{PORT}{hook['clientConfig']['service']['path']}"
        hook["clientConfig"] = {"url": url, "caBundle": authority}
        yield found | {"metadata": {"name": "kueue"}, "webhooks": [hook]}


def job(name):
    made = example("workloads/kueue-job")
    made["metadata"]["name"] = name
    template = made["spec"]["template"]
    template["metadata"]["annotations"][names.GPU_MEMORY] = "4Gi"
    template["spec"]["terminationGracePeriodSeconds"] = 1
    template["spec"]["containers"][0] |= {"image": WORKLOAD, "command": THEN_IDLE}
    return made


def test_a_labelled_job_is_charged_in_gi_waits_and_runs_with_its_limit(cluster, namespace, kueue):
    queue = (EXAMPLES / "cluster/kueue.yaml").read_text().replace("200Gi", "6Gi")
    namespace.kubectl("apply", "-f", "-", stdin=queue)

    def kueue_objects(kind):
        return yaml.safe_load(namespace.kubectl("get", kind, "-o", "json").stdout)["items"]

    def check_runs(name):
        (pod,) = wait_for(lambda: namespace.pods(f"job-name={name}"), f"the pod of {name}", 60)
        assert "sees 4 got 3" in namespace.wait_log(namespace.wait_running(pod), "sees")

    wait_for(lambda: namespace.create(job("first")), "Kueue's webhook", 45)
    check_runs("first")
    raised = ["pod", "-l", "job-name=first", f"{names.GPU_MEMORY}=5Gi"]
    assert "Kueue" in namespace.kubectl("annotate", "--overwrite", *raised, check=False).stderr
    (flavor,) = kueue_objects("clusterqueues")[0]["status"]["flavorsUsage"]
    charged = {r["name"]: parse_quantity(r["total"]) for r in flavor["resources"]}
    assert charged[names.GPU_MEMORY] == 4 << 30

    namespace.create(job("second"))
    words = f"insufficient unused quota for {names.GPU_MEMORY}"
    wait_for(lambda: words in str(kueue_objects("workloads")), "Kueue's reason", 60)
    assert not namespace.pods("job-name=second")

    namespace.kubectl("delete", "job", "first")
    check_runs("second")
    # Kueue's finalizers must go while it still runs.
    namespace.kubectl("delete", "job", "second")
    namespace.kubectl("delete", "-f", "-", stdin=queue)
