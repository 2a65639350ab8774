"""Grants in flight, broken watches and bad bodies, against a real API server."""

import asyncio
import itertools
import json
import socket
import time
from contextlib import suppress
from dataclasses import replace

import pytest
import urllib3

from gpushare.admission.routes import ROUTES
from gpushare.kube import watch
from gpushare.kube.client import Client
from gpushare.kube.credentials import find_credentials
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant
from tests.cluster.harness import Namespace, wait_for
from tests.cluster.many_nodes import ManyNodes, node, pod
from tests.spoiling import JUNK, spoil
from tests.unit.placement.builders import NOW


@pytest.fixture(scope="module")
def running():
    with ManyNodes.running() as fleet:
        fleet.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})
        fleet.start()
        yield fleet


@pytest.fixture
def fleet(running):
    running.api.create(node("a", 16))
    yield running
    print(running.plane.service("gpushare").log_tail(30))
    running.finish(None, "team")
    running.api.delete("Node", None)


@pytest.fixture
def team(fleet):
    return Namespace(fleet, "team")


def test_a_new_leader_voids_the_bindings_that_the_last_may_still_send(fleet, team):
    waiting = team.create(pod("waiting", 10, schedulerName="paused"))
    grant = Grant(NOW, (ContainerGrant("main", gpus=(GpuGrant("GPU-a-0", "Tesla T4", 10240),)),))
    metadata = {key: waiting["metadata"][key] for key in ("name", "uid", "resourceVersion")}
    late = {"metadata": metadata | {"annotations": grant.annotations()}, "target": {"name": "a"}}
    path = "/api/v1/namespaces/team/pods/waiting/binding"

    fleet.plane.service("gpushare").kill()
    fleet.start_gpushare()
    team.wait_placed(team.create(pod("next", 10)))
    assert fleet.api.request("POST", path, late).status == 409

    late["metadata"]["resourceVersion"] = team.pod("waiting")["metadata"]["resourceVersion"]
    assert fleet.api.request("POST", path, late).status == 201, "only its version was wrong"


def test_a_grant_of_unknown_fate_stays_booked_and_is_freed_only_once_voided(fleet, team):
    # A webhook that nothing serves makes one pod's Binding end in a 500.
    hook = {
        "name": "broken.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:9/"},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods/binding"],
            }
        ],
        "matchConditions": [{"name": "one", "expression": "object.metadata.name == 'unlucky'"}],
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    fleet.api.create(kind | {"metadata": {"name": "broken"}, "webhooks": [hook]})
    unlucky = team.create(pod("unlucky", 10, schedulerName="driven-by-hand"))
    trial = {"metadata": {"name": "unlucky"}, "target": {"name": "a"}}
    path = "/api/v1/namespaces/team/pods/unlucky/binding"
    wait_for(lambda: fleet.api.request("POST", path, trial, dryRun="All").status == 500, "the hook")

    args = {"PodName": "unlucky", "PodNamespace": "team", "PodUID": unlucky["metadata"]["uid"]}
    answer = fleet.http("POST", 8888, "/bind", json=args | {"Node": "a"}).json()
    assert "broken.example.com" in answer["Error"]
    team.wait_placed(team.create(pod("next", 10)))
    assert "gpushare.io/retry" in team.pod("unlucky")["metadata"]["annotations"]
    fleet.api.delete("ValidatingWebhookConfiguration", "broken")


def test_a_node_with_an_unreadable_pod_is_full_and_reported(fleet, team):
    odd = pod("odd", 1, nodeName="a")
    odd["metadata"]["annotations"]["gpushare.io/grant"] = '{"version": 2}'
    team.create(odd)
    wait_for(lambda: fleet.metric('gpushare_unreadable_objects{kind="Pod"}') == 1, "the report")
    team.wait_event(team.create(pod("next", 1)), "FailedScheduling")
    assert not team.pod("next")["spec"].get("nodeName")
    fleet.finish("odd", "team")
    team.wait_placed("next")


def test_an_odd_but_valid_pod_stops_nothing(fleet, team):
    vast = team.create(pod("vast", 1, cpu="1e102", schedulerName="none"))
    entry = {"manager": "a", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    change = {"metadata": {"managedFields": [entry | {"fieldsV1": "DEEP"}]}}
    body = json.dumps(change).replace('"DEEP"', '{"f:a":' * 2000 + "{}" + "}" * 2000).encode()
    path = fleet.api.path("Pod", vast["metadata"]["name"], "team")
    fleet.api.request("PATCH", path, body, content_type="application/merge-patch+json").checked()
    team.wait_placed(team.create(pod("next", 1)))


@pytest.mark.parametrize(
    ("why", "closes"),
    [
        ("cannot allocate unhealthy devices gpushare.io/gpu-memory-blocks", True),
        ("cannot allocate unhealthy devices example.com/fpga", False),
    ],
)
def test_a_node_that_fails_a_pod_for_want_of_the_agent_closes_for_a_while(fleet, team, why, closes):
    team.wait_placed(team.create(pod("first", 4)))
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": why}
    fleet.api.patch("Pod", "first/status", {"status": status}, "team")
    time.sleep(1)
    team.wait_placed(second := team.create(pod("held" if closes else "unheld", 16)))
    assert any("agent is down" in e["message"] for e in team.events(second)) == closes


EXTENDER = [f"http://127.0.0.1:8888/{verb}" for verb in ("filter", "prioritize", "preempt", "bind")]
WEBHOOKS = [f"https://127.0.0.1:8443{path}" for path in ROUTES]
BAD_BODIES = [
    (b"", 400, "not JSON"),
    (b"\xff\xfe{", 400, "not JSON"),
    (b"[1]", 400, "not a JSON object"),
    (b"{}", 400, "wrong form"),
    (b'{"Pod": 1, "request": 1, "NodeNames": 1}', 400, "wrong form"),
    (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400, "not JSON"),
    (b'{"a":[' + b"[]," * 300_000 + b"[]]}", 400, "wrong form"),
    (b" " * (5 << 20), 413, "limit of 4 MiB"),
]


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_every_route_refuses_bad_bodies_and_keeps_serving_within_its_memory(fleet, team):
    with fleet.plane.namespaces.network(), urllib3.PoolManager(cert_reqs="CERT_NONE") as pool:
        for url in EXTENDER + WEBHOOKS:
            for body, status, cause in BAD_BODIES:
                answer = pool.request("POST", url, body=body, retries=False)
                assert (answer.status, cause in answer.json()["Error"]) == (status, True), url
            endless = pool.request("POST", url, body=[b" " * (1 << 20)] * 8, chunked=True)
            assert endless.status == 413
        review = {"request": {"uid": "1", "namespace": "team", "object": {"spec": 1}}}
        answer = pool.request("POST", "https://127.0.0.1:8443/mutate/pods", json=review)
        assert answer.json()["response"]["allowed"] is False
        hollow = {"Pod": {"spec": {}}, "NodeNames": []}
        assert "no valid pod" in pool.request("POST", EXTENDER[0], json=hollow).json()["Error"]

        # Many large bodies that never finish must neither pile up nor hold back small ones.
        head = b"POST /filter HTTP/1.1\r\nHost: a\r\nContent-Length: 4000000\r\n\r\n"
        stalled = [socket.create_connection(("127.0.0.1", 8888)) for _ in range(200)]
    for connection in stalled:
        connection.setblocking(False)
        with suppress(BlockingIOError):
            connection.sendall(head + b" " * 3_900_000)
    team.wait_placed(team.create(pod("next", 1)))
    status = (fleet.plane.service("gpushare").process_folder / "status").read_text()
    for connection in stalled:
        connection.close()
    assert int(status.split("VmHWM:")[1].split()[0]) < 512 * 1024


def test_a_pod_with_any_field_spoilt_is_answered_or_refused_as_malformed(fleet, team):
    team.wait_placed(team.create(pod("first", 10)))
    unread = {"affinity": {"nodeAffinity": {}}, "topologySpreadConstraints": [], "volumes": []}
    large = team.create(pod("large", 20, schedulerName="none"))
    large["metadata"].pop("managedFields", None)
    large["spec"] |= unread
    rest = {"NodeNames": ["a"], "NodeNameToMetaVictims": {"a": {"Pods": []}}}
    statuses = set()
    with fleet.plane.namespaces.network(), urllib3.PoolManager() as pool:
        for url, junk in itertools.product(EXTENDER[:3], JUNK):
            for spoilt in spoil(large, junk):
                answer = pool.request("POST", url, json={"Pod": spoilt, **rest}, retries=False)
                assert answer.status in (200, 400), (url, spoilt)
                statuses.add(answer.status)
    assert statuses == {200, 400}
    team.wait_placed(team.create(pod("next", 1)))


class Relay:
    """Passes connections on to the API server, until it is told to swallow the open ones."""

    def __init__(self, port):
        self._port, self._generation, self.refusing = port, 0, False

    def go_silent(self):
        self._generation += 1

    async def __call__(self, reader, writer):
        born = self._generation

        async def pump(source, sink):
            while data := await source.read(65536):
                if born == self._generation:
                    sink.write(data)

        with suppress(OSError):
            if not self.refusing:
                answers, questions = await asyncio.open_connection("127.0.0.1", self._port)
                await asyncio.gather(pump(reader, questions), pump(answers, writer))
        writer.close()


def test_a_watch_recovers_from_silence_and_from_an_expired_version(running, monkeypatch, caplog):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 1)
    monkeypatch.setattr(watch, "_GRACE_SECONDS", 1)
    api, server = running.api, running.plane.service("kube-apiserver")

    def make(name):
        api.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}, "team")

    async def scenario():
        relay, mirror = Relay(running.plane.port), watch.Mirror()
        await asyncio.start_server(relay, "127.0.0.1", 7000)
        direct = await find_credentials(str(running.plane.kubeconfig), None)

        async def until(*names):
            async with asyncio.timeout(60):
                while {o["metadata"]["name"] for o in mirror.objects.values()} != set(names):
                    await asyncio.sleep(0.05)

        async with Client(replace(direct, server="https://127.0.0.1:7000"), timeout=2) as client:
            task = asyncio.create_task(
                watch.follow(client, "/api/v1/namespaces/team/secrets", mirror)
            )
            make("first")
            await until("first")

            relay.go_silent()
            make("second")
            await until("first", "second")
            assert "did not answer in time" in caplog.text

            relay.refusing = True
            relay.go_silent()
            api.delete("Secret", "first", "team")
            make("third")
            server.kill()
            server.start()
            running.plane.wait_until_ready()
            relay.refusing = False
            await until("second", "third")
            assert "too old resource version" in caplog.text
            task.cancel()

    with running.plane.namespaces.network():
        asyncio.run(scenario())
