"""The dashboard in Chromium against the sandbox, with no more rights than the chart's role."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium, new_page
from tests.cluster.cli_support import User, context_of, user_token, users_bound
from tests.cluster.harness_pods import container, pod
from tests.dashboards import dashboard

HOSTILE = "<img src=x onerror=document.title=1>"


class Relay(socketserver.ThreadingTCPServer):
    """The way to the API server, which only the dashboard loses when it is cut."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self._target, self._ends, self._open = target, [], True

    def finish_request(self, near, _):
        self._ends.append(near)
        if self._open:
            with socket.create_connection(self._target) as far:
                threading.Thread(target=_copy, args=(far, near), daemon=True).start()
                _copy(near, far)

    @contextmanager
    def cut(self):
        self._open = False
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        yield
        self._open = True


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def watching(cluster, namespace, tmp_path):
    entry, user = context_of(cluster, user_token(namespace))
    server = urlsplit(entry["server"])
    with (
        users_bound(cluster.api),
        cluster.namespaces.network(),
        Relay((server.hostname, server.port)) as relay,
    ):
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        entry["server"] = f"https://127.0.0.1:{relay.server_address[1]}"
        entry["tls-server-name"] = server.hostname
        User(cluster, tmp_path, namespace.name, **{HOSTILE: (entry, user)})
        try:
            with (
                dashboard(tmp_path / "kubeconfig") as running,
                chromium() as browser,
                new_page(browser) as page,
            ):
                page.goto(running.address)
                yield page, relay
        finally:
            relay.shutdown()


def test_a_pod_appears_waits_and_runs_through_a_lost_api_server_with_no_reload(watching, namespace):
    page, relay = watching
    link, queue = page.locator("#link"), page.get_by_role("region", name="Queue")
    expect(link).to_have_text("Live")
    page.evaluate("window.loadedOnce = true")

    def on_a_card(name):
        return page.get_by_role("article").get_by_role("link", name=f"{namespace}/{name}:")

    namespace.create(pod("first", "10Gi"))
    namespace.create(pod("odd", "10Gi", containers=[container(image=HOSTILE)]))
    expect(on_a_card("first")).to_be_visible()
    expect(on_a_card("odd")).to_be_visible()

    namespace.create(pod("next", "8Gi"))
    expect(queue).to_contain_text("no GPU has 8Gi free")
    page.keyboard.press("3")
    expect(page.get_by_role("list", name="Queue")).to_contain_text("Ask for at most")
    page.keyboard.press("4")
    expect(page.get_by_role("row", name="odd")).to_contain_text(HOSTILE)
    expect(page.get_by_label("Context")).to_have_value(HOSTILE)
    assert page.locator("img").count() == 1
    assert page.title() == f"(1) {HOSTILE} · gpushare"

    row = page.get_by_role("row", name=f"{namespace}/next")
    with relay.cut():
        expect(link).to_have_text("Disconnected")
        expect(page.get_by_role("status")).to_contain_text("The API server cannot be reached")
        namespace.delete_pod("first")
        namespace.wait_placed("next")
        expect(row).to_contain_text("waiting")
    expect(link).to_have_text("Live")
    expect(row).to_contain_text("running")
    expect(page.get_by_role("status")).to_be_empty()
    # By the agent's own figures.
    expect(row).to_contain_text("idle")
    page.keyboard.press("1")
    expect(on_a_card("next")).to_be_visible()
    expect(on_a_card("first")).to_have_count(0)
    assert page.evaluate("window.loadedOnce")
