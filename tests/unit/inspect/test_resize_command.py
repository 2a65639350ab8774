"""The command and ``explain``, against the real webhook and leader."""

import asyncio

import pytest

from gpushare.dashboard.watches import ClusterWatches
from gpushare.inspect.explain import explain
from gpushare.inspect.resize import resize
from gpushare.kube.ceilings import read_ceilings
from gpushare.kube.client import ApiError
from gpushare.kube.events import Recorder, pod_reference
from gpushare.kube.snapshot import read_ledger
from gpushare.kube.survey import Survey
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.installation import Installation
from gpushare.model.resize.ask import RESIZED, describe_size
from tests.fakes.api_client import FakeClient
from tests.fakes.clock import background, until, virtual_time
from tests.fakes.resizing import annotate, resizing_node
from tests.fakes.teams import Teams, typed

SIZE = names.GPU_MEMORY


class Admitted(FakeClient):
    def __init__(self, teams):
        super().__init__(teams.api)
        self._teams = teams

    async def patch(self, path, body):
        if refusal := await annotate(self._teams.replica, path, body["metadata"]["annotations"]):
            denied = 'admission webhook "resizes.gpushare.io" denied the request'
            raise ApiError(400, f"{denied}: {refusal}")


async def agent(teams):
    events = Recorder(FakeClient(teams.api), "gpushare-agent")
    while True:
        await asyncio.sleep(2)
        pod = teams.facts()["a"]
        about = pod_reference(pod.namespace, pod.name, pod.uid)
        await events.record(about, RESIZED, describe_size(pod.grant.containers[-1]))


async def one_pod(pod=None):
    teams = await Teams.running(resizing_node("n", 16))
    teams._obstacle = lambda *_: None
    await teams.submit("team", pod or typed("a", 4), settle=1)
    return teams, Admitted(teams)


async def explained(teams, name):
    api = FakeClient(teams.api)
    ledger = await read_ledger(api)
    await read_ceilings(api, ledger)
    return explain(Survey(Installation("gpushare"), ledger), teams.pod(name))


@virtual_time
async def test_it_returns_once_the_agent_has_applied_the_size_and_says_who_is_late():
    teams, api = await one_pod()
    with pytest.raises(GpushareError, match="granted, but the agent of n has not applied it"):
        await resize(api, "team", "a", None, "6Gi")
    assert not (await resize(api, "team", "a", None, "6Gi")).confirmed
    background(agent(teams))
    done = await resize(api, "team", "a", None, "8Gi")
    assert (done.before.gpus[0].memory_mib, done.after.gpus[0].memory_mib) == (6144, 8192)
    assert teams.told("a", RESIZED)[-1] == 'container "main" has 8Gi of GPU memory'
    assert (await explained(teams, "a")).message.endswith("holds 8Gi of Tesla T4 since a resize")
    for same in ("8Gi", "50%"):
        again = await resize(api, "team", "a", "main", same)
        assert (again.before, again.confirmed) == (again.after, True)

    api.fault("GET .*/events", status=403)
    assert not (await resize(api, "team", "a", None, "9Gi")).confirmed
    teams.replica.kill()
    with pytest.raises(GpushareError, match="the scheduler has not answered"):
        await resize(api, "team", "a", None, "10Gi")
    assert "waits for the scheduler's answer" in (await explained(teams, "a")).message


@virtual_time
async def test_a_refusal_has_the_same_words_whether_the_webhook_or_the_leader_gives_it():
    teams, api = await one_pod()
    reason = "GPU 0 of n has 12Gi free, this resize needs 16Gi"
    with pytest.raises(GpushareError, match=f"^not resized: {reason}"):
        await resize(api, "team", "a", None, "20Gi")
    leader, teams.replica = teams.replica, teams.start("behind")
    teams.replica.kill()
    with pytest.raises(GpushareError, match=f"^not resized: {reason}"):
        await resize(api, "team", "a", None, "20Gi")
    assert leader.leading
    assert f"last resize was refused: {reason}" in (await explained(teams, "a")).message


@virtual_time
async def test_it_finds_the_container_and_its_annotation():
    pod = typed("a", 2)
    pod["spec"]["containers"] += [
        {"name": "plain", "image": "none"},
        {"name": "side", "image": "none", "resources": {"limits": {SIZE: "1Gi"}}},
    ]
    pod["metadata"]["annotations"] = {f"main.{SIZE}": "2Gi"}
    teams, api = await one_pod(pod)
    background(agent(teams))
    await teams.submit("team", typed("waits", 16))
    for name, container, reason in (
        ("a", None, "GPUs in several containers: give -c main or -c side"),
        ("a", "plain", 'no container "plain" with a GPU'),
        ("waits", None, "still waits"),
        ("b", None, 'there is no pod "b"'),
    ):
        with pytest.raises(GpushareError, match=reason):
            await resize(api, "team", name, container, "3Gi")
    await resize(api, "team", "a", "side", "3Gi")
    assert teams.pod("a")["metadata"]["annotations"][f"side.{SIZE}"] == "3Gi"


@virtual_time
async def test_explain_and_the_dashboard_name_the_resource_quota_that_growth_has_filled():
    teams, _ = await one_pod()
    quota = {"metadata": {"name": "gpu"}, "spec": {"hard": {f"requests.{SIZE}": "10Gi"}}}
    teams.api.create("/api/v1/namespaces/team/resourcequotas", quota)
    await annotate(teams.replica, teams.path("a"), {SIZE: "8Gi"})
    await teams.wait(1)
    await teams.submit("team", typed("later", 4))
    said = await explained(teams, "later")
    assert said.message == (
        'ResourceQuota "gpu": 8Gi of 10Gi in use with resizes counted, this pod needs 4Gi'
    )
    await teams.wait(5)
    assert teams.told("later", "FailedScheduling") == [said.message]
    assert "2Gi" in said.remedies[0]
    assert "kubectl get resourcequotas" in said.remedies[-1]

    watches = ClusterWatches(Installation("gpushare"))
    background(watches.run(FakeClient(teams.api)))
    await until(lambda: watches.listed)
    assert explain(watches.survey, teams.pod("later")).message == said.message
