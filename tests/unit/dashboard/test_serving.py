"""The dashboard as a process, against the fake API server. These pass on any system."""

import http.client
import json
import socket
import sys
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import url2pathname

import pytest

from gpushare.cli.main import main
from gpushare.model import names
from tests.dashboards import dashboard, write_kubeconfig
from tests.fakes.http_api import serving
from tests.fakes.installed import SECRET, InstalledCluster, path_of

PLUGIN_SECRET = "what-a-credential-plugin-printed"


@pytest.fixture(scope="module")
def apis():
    with serving() as east, serving() as west, serving() as bare:
        cluster = InstalledCluster(east)
        cluster.node("a", 16)
        cluster.run("team/busy", 12, "a/0", used=9)
        cluster.ask("team/next", 8)
        InstalledCluster(west)
        yield {"east": east, "west": west, "bare": bare}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard")


@pytest.fixture(scope="module")
def running(apis, folder):
    kubeconfig = write_kubeconfig(folder, **{name: api.url for name, api in apis.items()})
    config = json.loads(kubeconfig.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    plugin |= {"command": sys.executable, "args": ["-c", f"exit('{PLUGIN_SECRET}')"]}
    config["users"].append({"name": "sso", "user": {"exec": plugin}})
    config["contexts"].append({"name": "sso", "context": {"cluster": "sso", "user": "sso"}})
    # Credentials are only fetched for TLS.
    secure = apis["east"].url.replace("http:", "https:")
    config["clusters"].append({"name": "sso", "cluster": {"server": secure}})
    kubeconfig.write_text(json.dumps(config))
    # In place of a browser, it notes its arguments.
    (folder / "browser.py").write_text(
        f"import sys; open({str(folder / 'argv')!r}, 'w').write(sys.argv[1])"
    )
    browser = f'"{Path(sys.executable).as_posix()}" "{(folder / "browser.py").as_posix()}" %s'
    with dashboard(kubeconfig, ["--port=0"], BROWSER=browser) as started:
        yield started
    assert sys.platform == "win32" or started.process.returncode == 0


def request(running, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(running.origin).netloc, timeout=60)
    try:
        connection.request(
            method, path, headers={"Authorization": f"Bearer {running.key}"} | headers
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
    finally:
        connection.close()


def eventually(probe):
    end = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return found


def answer(running, holds, route="view", **query):
    def probe():
        text = request(running, f"/api/{route}?{urlencode(query)}")[2]
        for secret in (SECRET, PLUGIN_SECRET, "kubeconfig-token"):
            assert secret not in text
        return holds(found := json.loads(text)) and found

    return eventually(probe)


def in_state(running, state, context):
    return answer(running, lambda found: found["link"]["state"] == state, context=context)


def test_it_shows_use_reasons_and_changes_from_one_list_and_sends_no_secret(running, apis):
    view = answer(running, lambda v: "summary" in v and v["summary"]["pods"]["used_mib"])
    assert view["summary"]["pods"]["used_mib"] == 9 * 1024
    view = answer(running, lambda v: v["rows"]["pods"][0]["why"], tab="queue")
    assert view["rows"]["pods"][0]["why"]["remedies"] == [
        "Ask for at most 4Gi of GPU memory, which fits now",
        "Wait for team/busy to end, which makes room on a",
    ]
    answer(running, lambda v: v["rows"]["total"] == 2, tab="pods")
    answer(running, lambda v: v["node"], "details", node="a")
    answer(running, lambda v: v["told"]["state"] == "waiting", "details", pod="team/next")

    failed = {"phase": "Failed", "message": "it was evicted"}
    apis["east"].patch(f"{path_of('team/busy')}/status", {"status": failed})
    answer(running, lambda v: v["rows"]["pods"][0]["why"]["cause"] == "scheduler", tab="queue")
    ended = answer(running, lambda v: not v["pod"], "details", pod="team/busy")
    assert ended["told"]["message"] == "it was evicted"
    lists = [path for verb, path in apis["east"].requests if verb == "list"]
    assert len(lists) == len(set(lists)) == 6


def test_a_pod_whose_request_cannot_be_read_is_explained_like_any_other(running, apis):
    metadata = {"name": "damaged", "annotations": {names.REQUEST: "{"}}
    apis["east"].create(
        "/api/v1/namespaces/team/pods", {"metadata": metadata, "spec": {"containers": []}}
    )
    view = answer(
        running, lambda v: [p for p in v["rows"]["pods"] if p["why"]], tab="queue", q="damaged"
    )
    assert "not JSON" in view["rows"]["pods"][0]["why"]["message"]
    apis["east"].delete(path_of("team/damaged"))


@pytest.mark.parametrize("route", ["view", "details"])
@pytest.mark.parametrize("key", ["", "Bearer ", "Bearer wrong", "Bearer \xe9"])
def test_without_the_key_there_is_no_figure(running, route, key):
    status, _, text = request(running, f"/api/{route}", Authorization=key)
    assert (status, text) == (403, "Open the address that gpushare dashboard printed.\n")


@pytest.mark.parametrize("path", ["/", "/api/view"])
def test_it_answers_only_to_its_own_address(running, path):
    port = urlsplit(running.origin).port
    hosts = [f"localhost:{port}", f"example.test:{port}", "127.0.0.1:1", ""]
    assert [request(running, path, Host=host)[0] for host in hosts] == [200, 403, 403, 403]
    assert running.address.startswith("http://127.0.0.1:")


def test_it_serves_its_own_files_under_a_strict_policy_and_nothing_else(running):
    status, headers, text = request(running, "/", Authorization="")
    assert status == 200
    assert running.key not in text
    assert "Set-Cookie" not in headers
    assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
    assert request(running, "/views/gpus.js")[1].get_content_type() == "text/javascript"
    assert request(running, "/../server.py")[0] == 404
    assert request(running, "/api/view", "POST")[0] == 405
    assert request(running, "/api/view?limit=-1")[0] == 400


def test_a_link_to_a_pod_that_was_evicted_says_why(running, apis):
    event = {"metadata": {"name": "e"}, "involvedObject": {"name": "lab"}, "reason": "Preempted"}
    apis["east"].create("/api/v1/namespaces/team/events", event | {"message": "it made room"})
    told = answer(running, lambda v: v.get("told"), "details", pod="team/lab")["told"]
    assert (told["state"], told["message"]) == ("gone", "it made room")
    answer(running, lambda v: v["told"] is None, "details", pod="team/never-was")


def test_a_name_in_a_link_leads_to_no_other_object(running, apis):
    answer(running, lambda v: v == {"known": True}, "details", pod="team/../../secrets/x")
    assert not [path for _, path in apis["east"].requests if "secrets" in path]


def test_the_browsers_command_line_has_no_key(running, folder):
    given = eventually(lambda: (folder / "argv").exists() and (folder / "argv").read_text())
    assert running.key not in given
    page = Path(url2pathname(urlsplit(given).path))
    assert running.address in page.read_text()
    assert sys.platform == "win32" or page.parent.stat().st_mode & 0o077 == 0


def test_each_kind_of_bad_context_has_its_state(running):
    assert "install its Helm chart" in in_state(running, "not-installed", "bare")["link"]["message"]
    assert "terminal" in in_state(running, "logged-out", "sso")["link"]["message"]
    assert in_state(running, "no-context", "theirs")["contexts"] == ["bare", "east", "sso", "west"]


def test_it_recovers_from_an_old_login_and_from_a_role_without_watch(running, apis, folder):
    west, kubeconfig = apis["west"], folder / "kubeconfig"
    west.forbidden, before = {"watch"}, kubeconfig.read_text()
    with serving() as old:
        old.accepts_credentials = False
        kubeconfig.write_text(before.replace(f'"{west.url}"', f'"{old.url}"'))
        assert "log in again" in in_state(running, "logged-out", "west")["link"]["message"]
    kubeconfig.write_text(before)
    answer(running, lambda v: "upgrade the chart" in (v["link"]["message"] or ""), context="west")
    west.forbidden = set()
    assert in_state(running, "live", "west")["summary"]["nodes"] == 0


def test_bad_arguments_are_named_before_anything_is_served(tmp_path, capsys):
    flags = (
        "dashboard",
        "--no-browser",
        f"--kubeconfig={write_kubeconfig(tmp_path, a='http://127.0.0.1:1')}",
    )
    assert main([*flags, "--context=b"]) == 1
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*flags, f"--port={taken.getsockname()[1]}"]) == 1
    with pytest.raises(SystemExit):
        main([*flags, "--port=65536"])
    said = capsys.readouterr()
    assert said.out == ""
    for cause in ('there is no context "b"', "Try another --port", '"65536" is not a port'):
        assert cause in said.err
