"""``submit --queue`` against Volcano's own binaries."""

from gpushare.sandbox.images import WORKLOAD
from tests.cluster import test_volcano_real as real
from tests.cluster.cli_support import User, context_of
from tests.cluster.harness import wait_for
from tests.cluster.tenants import TENANT, report

pytestmark, volcano = real.pytestmark, real.volcano


def test_a_second_gang_waits_for_its_queue_until_the_first_is_cancelled(
    volcano, cluster, namespace, tmp_path
):
    user = User(cluster, tmp_path, namespace.name, only=context_of(cluster))
    real.open_queue(namespace, "gangs", "10Gi")

    def submit():
        flags = f"--image={WORKLOAD}", "--gpu-memory=4Gi", "--workers=2", "--queue=gangs"
        return user.json("submit", *flags, "--", *TENANT)["name"]

    def members(job):
        return wait_for(
            lambda: (pods := namespace.pods(f"gpushare.io/job={job}"))[1:] and pods, job
        )

    first = submit()
    assert [report(namespace, pod)["totalMiB"] for pod in members(first)] == [4096, 4096]
    second = submit()
    told = user.json("explain", members(second)[0]["metadata"]["name"])
    assert told["message"].startswith('queue "gangs": 8Gi of 10Gi in use')
    assert "8Gi / 10Gi  2 waiting" in user.run("status").stdout

    user.run("cancel", first)
    assert [report(namespace, pod)["totalMiB"] for pod in members(second)] == [4096, 4096]
