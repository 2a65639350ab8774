"""A page that stays open: it is live only while that is true, and asks little of the cluster."""

import asyncio
import threading
import time
from dataclasses import replace

import pytest

from gpushare.dashboard import contexts, live, login
from gpushare.kube import client
from gpushare.kube.credentials import find_credentials
from tests.dashboards import write_kubeconfig
from tests.fakes.http_api import serving
from tests.fakes.installed import InstalledCluster


class Prompt:
    """A credential plugin that waits for the user while ``answered`` is not set."""

    def __init__(self):
        self.answered, self.shown = threading.Event(), 0
        self.answered.set()

    async def authorization(self):
        self.shown += not self.answered.is_set()
        while not self.answered.is_set():
            await asyncio.sleep(0.01)


@pytest.fixture
def cluster():
    with serving() as api:
        made = InstalledCluster(api)
        made.node("a", 16)
        made.run("team/busy", 12, "a/0", used=9)
        yield made


@pytest.fixture
def prompt(monkeypatch):
    made = Prompt()

    async def find(*arguments, **options):
        found = await find_credentials(*arguments, **options)
        return replace(found, authorization=made.authorization)

    monkeypatch.setattr(client, "find_credentials", find)
    return made


@pytest.fixture
async def context(cluster, prompt, tmp_path):
    followed = contexts.FollowedContexts(str(write_kubeconfig(tmp_path, east=cluster.api.url)))
    try:
        east = followed.get("east")
        await until(lambda: state(east) == "live" and used(east))
        yield east
    finally:
        await followed.close()


async def until(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.01)


def state(context):
    return context.ask()[0].state


def totals(context):
    return context.ask()[1].look()[1]["pods"]


def used(context):
    return totals(context).used_mib


def let_pass(monkeypatch, seconds):
    """As for a laptop that sleeps, whose monotonic clock stands still."""
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def test_a_login_that_prompts_is_shown_and_outlasts_the_request_that_began_it(
    context, prompt, monkeypatch
):
    monkeypatch.setattr(login, "_USUAL_SECONDS", 0.1)
    monkeypatch.setattr(live, "_POD_SECONDS", 0.05)
    prompt.answered.clear()
    for name in ("one", "other"):
        with pytest.raises(TimeoutError):
            await context.ask()[1].explain_pod("team", name)
    assert prompt.shown == 1
    await until(lambda: state(context) == "logging-in")
    let_pass(monkeypatch, 600)
    prompt.answered.set()
    await until(lambda: state(context) != "logging-in")
    assert state(context) != "disconnected"


async def test_it_is_not_live_once_a_watch_is_overdue(context, cluster, monkeypatch):
    let_pass(monkeypatch, 3600)
    assert state(context) == "disconnected"
    cluster.api.end_watches()
    await until(lambda: state(context) == "live")


async def test_a_page_that_was_hidden_gets_no_old_figures_as_live(context, cluster, monkeypatch):
    watched = context.ask()[1]
    with monkeypatch.context() as hidden:
        hidden.setattr(live, "_SEEN_SECONDS", 0)
        del cluster.api.metrics["agent-a"]
        let_pass(monkeypatch, 3600)
        cluster.ask("team/late", 8)
        cluster.api.end_watches()
        await until(lambda: time.time() - watched.watches.heard < 60)
        await until(lambda: len(watched.watches.survey.ledger.pods) == 3)
        await until(lambda: state(context) == "loading")
    await until(lambda: state(context) == "live")
    assert (totals(context).waiting, totals(context).measured_mib) == (1, 0)


async def test_a_cluster_that_nobody_looks_at_is_left_alone(context, cluster, monkeypatch):
    with monkeypatch.context() as away:
        away.setattr(contexts, "_WATCHED_SECONDS", 0)
        await until(lambda: not cluster.api.watching and state(context) == "loading")
        cluster.ask("team/late", 8)
    await until(lambda: state(context) == "live")
    assert totals(context).waiting == 1


async def test_open_details_do_not_read_events_at_each_change(context, cluster):
    watched = context.ask()[1]
    for _ in range(3):
        watched.watches.changes += 1
        assert await watched.explain_pod("team", "gone") is None
    assert len([path for _, path in cluster.api.requests if path.endswith("/events")]) == 1


@pytest.mark.parametrize(("agents", "seconds"), [(1, 5), (100, 5), (1000, 50)])
def test_many_agents_are_asked_less_often(agents, seconds):
    assert live.seconds_between_rounds(agents) == seconds
