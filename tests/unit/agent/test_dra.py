"""The DRA plugin against a fake API server, with the kubelet's calls made by hand."""

import asyncio
import json
import tempfile
from pathlib import Path

import grpc
import pytest

from gpushare.agent.container_edits import AllocationError
from gpushare.agent.dra import plugin as plugin_module
from gpushare.agent.dra import prepare
from gpushare.agent.dra.plugin import DraPlugin
from gpushare.agent.dra.slices import slices_of, withdraw_slices
from gpushare.agent.dra.waking import WakeSchedule
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.agent.wire import dra_pb2 as wire
from gpushare.agent.wire import pluginregistration_pb2 as registration
from gpushare.kube.client import ApiError, pod_path
from gpushare.kube.watch import Mirror
from gpushare.model import names
from gpushare.model.inventory import Gpu, Inventory
from tests.fakes.api_client import FakeClient
from tests.fakes.api_server import FakeApiServer
from tests.fakes.clock import until
from tests.unit.agent.builders import part, pod

CLAIMS = f"{names.DRA_API}/namespaces/ns/resourceclaims"
SLICES = f"{names.DRA_API}/resourceslices"
DAEMON_SETS = "/apis/apps/v1/namespaces/gpushare-system/daemonsets"


class Node:
    def __init__(self, folder):
        self.server, self.state, self.folder = FakeApiServer(), AgentState("node"), folder
        self.state.inventory = Inventory((Gpu("A", 0, "T4", 8192),), cdi_kind="a.com/gpu")
        self.state.tenants.synced(True)
        for name in ("cdi", "plugins_registry"):
            (folder / name).mkdir()
        self.api, self.injected = FakeClient(self.server), []
        self.plugin = self.new_plugin()

    def new_plugin(self):
        mounts = dict.fromkeys(("kubelet", "dev"), self.folder) | {"cdi": self.folder / "cdi"}
        dra = {"daemonSet": "gpushare-agent", "contextOverhead": "300Mi"}
        fields = {"deviceHandover": "dra", "mounts": mounts, "dra": dra}
        settings = AgentSettings.model_validate(fields)
        return DraPlugin(self.api, self.state, settings, settings.dra)

    def bind(self, name, mib, watched=True, edit=lambda pod: None, **fields):
        """Returns the name and UID of its claim."""
        made = pod(name, part(gpus={"A": mib}, **fields))
        made["spec"]["resourceClaims"] = [
            {"name": "t", "resourceClaimTemplateName": names.TICKET_TEMPLATE}
        ]
        made["spec"]["containers"][0]["resources"] = {"claims": [{"name": "t"}]}
        made["status"]["resourceClaimStatuses"] = [{"name": "t", "resourceClaimName": name}]
        edit(made)
        self.server.create("/api/v1/namespaces/ns/pods", made)
        made = self.server.patch(f"{pod_path('ns', name)}/status", {"status": made["status"]})
        if watched:
            self.state.tenants.put(made)
            self.plugin.pods.put(made)
        status = {
            "reservedFor": [{"name": name, "uid": made["metadata"]["uid"]}],
            "allocation": {"devices": {"results": [{"pool": "node", "device": name}]}},
        }
        annotations = {"resource.kubernetes.io/pod-claim-name": "t"}
        claim = {"metadata": {"name": name, "annotations": annotations}, "status": status}
        return name, self.server.create(CLAIMS, claim)["metadata"]["uid"]

    def prepare(self, claim):
        return asyncio.run(self.plugin.preparer.prepare("ns", *claim))[1]

    def files(self):
        return sorted((self.folder / "cdi").iterdir())

    def woken(self, name):
        return names.RETRY in self.server.get(pod_path("ns", name))["metadata"]["annotations"]

    async def start(self, plugin):
        """Does what a kubelet does with a new socket, and returns a way to call it."""
        registry = self.folder / "plugins_registry"
        known = set(registry.iterdir())
        running = asyncio.create_task(plugin.run(Mirror()))
        await until(lambda: set(registry.iterdir()) - known)
        (path,) = set(registry.iterdir()) - known

        async def call(method, request):
            async with grpc.aio.insecure_channel(f"unix:{path}") as channel:
                return await channel.unary_unary(method)(request.SerializeToString())

        status = registration.RegistrationStatus(plugin_registered=True)
        await call("/pluginregistration.Registration/NotifyRegistrationStatus", status)
        return running, call


@pytest.fixture
def node(monkeypatch):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        made = Node(Path(folder))
        monkeypatch.setattr(prepare, "inject", lambda *given: made.injected.append(given))
        monkeypatch.setattr(plugin_module, "_POLL", 0.02)
        monkeypatch.setattr(plugin_module, "_REGISTRATION_SECONDS", 0)
        yield made


def test_a_ticket_names_the_cards_and_fills_the_pods_own_volumes(node):
    claim = node.bind("a", 4096)
    assert node.prepare(claim) == [f"gpushare.io/ticket={claim[1]}"]
    (spec,) = (json.loads(path.read_text()) for path in node.files() if path.suffix == ".json")
    (device,) = spec["devices"]
    assert (spec["kind"], device["name"]) == ("gpushare.io/ticket", claim[1])
    assert device["containerEdits"]["env"] == ["NVIDIA_VISIBLE_DEVICES=a.com/gpu=A"]
    ((grant, overhead, *volumes),) = node.injected
    assert (grant.gpu_use(), overhead) == ({"A": 4096}, 300)
    assert [volume.name for volume in volumes] == [names.HOOK_VOLUME, names.ACCOUNT_VOLUME]
    node.plugin.preparer.unprepare(claim[1])
    assert node.files() == []


def test_a_dead_connection_or_a_restarting_api_server_does_not_refuse_a_ticket(node, monkeypatch):
    claim, get, troubles = node.bind("a", 4096), node.api.get, ["hangs", 0, 503]

    async def troubled(path):
        if not troubles:
            return await get(path)
        if (trouble := troubles.pop()) == "hangs":
            await asyncio.Event().wait()
        raise ApiError(trouble, "no answer")

    monkeypatch.setattr(prepare, "_PATIENCE_SECONDS", (0.05,) * 4)
    monkeypatch.setattr(node.api, "get", troubled)
    assert node.prepare(claim)
    troubles.append(404)
    with pytest.raises(ApiError):
        node.prepare(claim)


def test_whole_gpus_get_no_hook(node):
    assert node.prepare(node.bind("a", 8192, whole=True))
    assert node.injected == []


@pytest.mark.parametrize("watched", [True, False])
def test_a_grant_that_would_overbook_waits_until_the_other_is_unprepared(node, watched):
    first, second = node.bind("a", 6144, watched), node.bind("b", 4096, watched)
    node.prepare(first)
    with pytest.raises(AllocationError, match="overbooked: 6Gi of 8Gi in use"):
        node.prepare(second)
    assert node.prepare(first)
    node.plugin.preparer.unprepare(first[1])
    assert node.prepare(second)


def test_a_running_pod_of_another_handover_counts(node):
    node.state.tenants.put(pod("old", part(gpus={"A": 6144})))
    with pytest.raises(AllocationError, match="overbooked"):
        node.prepare(node.bind("a", 4096))


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (
            f"{CLAIMS}/a/status",
            {"status": {"reservedFor": [{"name": "a", "uid": "0"}]}},
            "replaced",
        ),
        (
            f"{pod_path('ns', 'a')}/status",
            {"status": {"resourceClaimStatuses": None}},
            "only gpushare claims its tickets",
        ),
        (pod_path("ns", "a"), {"metadata": {"annotations": None}}, "has no grant"),
    ],
)
def test_a_claim_that_is_not_a_granted_pods_ticket_brings_nothing(node, path, change, words):
    claim = node.bind("a", 4096)
    node.server.patch(path, change)
    with pytest.raises(AllocationError, match=words):
        node.prepare(claim)
    assert [path.suffix for path in node.files()].count(".json") == len(node.injected) == 0


@pytest.mark.parametrize("ticket", ["another", "a"])
def test_a_users_claim_cannot_bring_a_grant_to_a_container_without_the_hook(node, ticket):
    """Its annotation names the ticket. Kubernetes may then even adopt it as that."""

    def add_bystander(made):
        made["status"]["resourceClaimStatuses"][0]["resourceClaimName"] = ticket
        made["spec"]["resourceClaims"].append({"name": "mine", "resourceClaimName": "a"})
        bystander = {"name": "bystander", "resources": {"claims": [{"name": "mine"}]}}
        made["spec"]["containers"].append(bystander)

    with pytest.raises(AllocationError, match="only gpushare claims its tickets"):
        node.prepare(node.bind("a", 4096, edit=add_bystander))


def test_a_claim_from_a_users_own_template_is_no_ticket(node):
    def swap(made):
        made["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] = "mine"

    with pytest.raises(AllocationError, match="only gpushare claims its tickets"):
        node.prepare(node.bind("a", 4096, edit=swap))


def test_a_name_that_is_no_uid_names_no_file(node):
    with pytest.raises(AllocationError, match="not the UID"):
        node.prepare(("a", "../a"))


def test_a_waiting_pod_is_woken_ever_more_seldom_and_at_once_when_it_can_start():
    schedule = WakeSchedule()
    woken = [now for now in range(300) if schedule.due({"a": True}, now, at_once=False)]
    assert woken == [3, 9, 21, 45]
    assert schedule.due({"a": True}, 300, at_once=True) == ["a"]
    assert schedule.due({"a": False}, 301, at_once=True) == []
    assert schedule.due({"a": True}, 302, at_once=False) == ["a"]


def test_on_registering_it_wakes_held_pods_and_keeps_its_slices_published(node):
    async def scene():
        held = node.bind("held", 4096)
        node.bind("too-large", 16384)
        running, call = await node.start(node.plugin)
        await until(lambda: node.woken("held") and len(node.server.items(SLICES)) == 2, 10)
        assert not node.woken("too-large")
        await asyncio.sleep(0.1)
        node.server.delete(f"{SLICES}/{node.server.items(SLICES)[0]['metadata']['name']}")
        await until(lambda: len(node.server.items(SLICES)) == 2, 10)

        claims = [wire.Claim(namespace="ns", name="held", uid=held[1])]
        request = wire.NodePrepareResourcesRequest(claims=claims)
        method = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources"
        answer = wire.NodePrepareResourcesResponse.FromString(await call(method, request))
        assert answer.claims[held[1]].devices[0].device_name == "held"
        running.cancel()
        node.plugin.preparer.unprepare(held[1])
        await node.plugin.leave(Mirror(), node_has_left=False)

    asyncio.run(scene())


def test_the_second_slice_is_withdrawn_although_the_first_is_gone(node):
    node.server.create(SLICES, slices_of("node")[1])
    asyncio.run(withdraw_slices(node.api, "node"))
    assert node.server.items(SLICES) == []


def test_of_two_agents_that_are_uninstalled_in_a_rollout_one_stays(node):
    async def scene():
        claim = node.bind("a", 4096)
        await node.plugin.preparer.prepare("ns", *claim)
        both = node.plugin, node.new_plugin()
        for plugin in both:
            (await node.start(plugin))[0].cancel()
        leaving = [asyncio.create_task(p.leave(Mirror(), node_has_left=False)) for p in both]
        await asyncio.wait(leaving, return_when=asyncio.FIRST_COMPLETED, timeout=10)
        await asyncio.sleep(0.3)
        assert sorted(task.done() for task in leaving) == [False, True]
        node.plugin.preparer.unprepare(claim[1])
        await asyncio.wait_for(asyncio.gather(*leaving), 10)

    asyncio.run(scene())


@pytest.mark.parametrize("then", ["upgrade", "other nodes", "last pod ends", "new agent"])
def test_with_tickets_in_use_an_agent_stays_unless_another_will_come(node, then):
    async def scene():
        node.server.create("/api/v1/namespaces", {"metadata": {"name": node.api.namespace}})
        own = Mirror()
        own.put({"metadata": {"uid": "1", "name": "node", "labels": {"pool": "upgrade"}}})
        if then in ("upgrade", "other nodes"):
            spec = {"template": {"spec": {"nodeSelector": {"pool": then}}}}
            node.server.create(DAEMON_SETS, {"metadata": {"name": "gpushare-agent"}, "spec": spec})
        claim = node.bind("a", 4096)
        await node.plugin.preparer.prepare("ns", *claim)
        running, call = await node.start(node.plugin)
        running.cancel()
        leaving = asyncio.create_task(node.plugin.leave(own, node_has_left=False))
        if then != "upgrade":
            await asyncio.sleep(0.2)
            assert not leaving.done()
        if then in ("last pod ends", "other nodes"):
            request = wire.NodeUnprepareResourcesRequest(claims=[wire.Claim(uid=claim[1])])
            await call("/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources", request)
        if then == "new agent":
            successor = node.new_plugin()
            (await node.start(successor))[0].cancel()
        await asyncio.wait_for(leaving, 10)
        if then == "new agent":
            successor.preparer.unprepare(claim[1])
            await successor.leave(own, node_has_left=False)
        assert not list((node.folder / "plugins_registry").iterdir())

    asyncio.run(scene())
