"""The dashboard's page in Chromium, against the fake API server."""

import pytest
from playwright.sync_api import expect

from gpushare.model.cards.compute import ComputeGrant
from tests.browser.chromium import chromium, new_page, own_network
from tests.dashboards import dashboard, write_kubeconfig
from tests.fakes.http_api import serving
from tests.fakes.installed import InstalledCluster, path_of

HOSTILE = '<img src="x" onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    with own_network(), chromium() as started:
        yield started


@pytest.fixture(scope="module")
def cluster(browser):
    with serving() as api:
        made = InstalledCluster(api)
        made.node("gpu-0", 16, 16, model=HOSTILE, faults={1: HOSTILE})
        times = {"gpu_time_ratio": 0, "gpu_idle_seconds": 9 * 3600}
        made.run("guest/lab", 12, "gpu-0/0", used=5, compute=ComputeGrant(True, 30, 50), **times)
        for number in range(1, 60):
            made.node(f"gpu-{number}", 16)
            made.run(f"team/job-{number}", 12, f"gpu-{number}/0", used=number % 12)
        made.quota("research", "team", gpuMemory="800Gi", guaranteed={"gpuMemory": "600Gi"})
        yield made


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    with serving() as empty, serving() as closed:
        InstalledCluster(empty)
        closed.forbidden = {"get", "list", "watch"}
        servers = {"east": cluster.api.url, "empty": empty.url, "closed": closed.url}
        with dashboard(write_kubeconfig(tmp_path_factory.mktemp("page"), **servers)) as started:
            yield started


@pytest.fixture
def page(browser, running):
    with new_page(browser) as opened:
        opened.goto(running.address)
        expect(opened.locator("#link")).to_have_text("Live")
        yield opened


def test_focus_scroll_and_typed_text_outlast_an_update(page, cluster):
    page.keyboard.press("/")
    page.keyboard.type("job")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text("48 of 59 shown")).to_be_visible()
    page.evaluate("scrollTo(0, 600)")
    cluster.ask("team/job-late", 15)
    expect(page.get_by_role("region", name="Queue")).to_contain_text("job-late")
    assert page.evaluate("scrollY") == 600
    page.keyboard.type("x")
    expect(page.get_by_label("Search")).to_have_value("joxb")

    page.get_by_role("link", name="Clear the search").click()
    page.keyboard.press("3")
    late = page.get_by_role("list", name="Queue").get_by_role("link", name="team/job-late")
    late.focus()
    cluster.ask("team/urgent", 15, priority=9)
    expect(page.locator(".queue h3")).to_have_text(["team/urgent", "team/job-late"])
    page.keyboard.press("Enter")
    expect(page.locator("#details-title")).to_be_focused()
    expect(page.locator("#details")).to_contain_text("Aheadteam/urgent")
    page.keyboard.press("Escape")
    expect(late).to_be_focused()
    for pod in ("team/urgent", "team/job-late"):
        cluster.api.delete(path_of(pod))


def test_a_link_has_no_key_and_opens_for_a_colleague_who_has_their_own(
    page, browser, running, cluster, tmp_path
):
    page.get_by_role("link", name="gpu-0", exact=True).click()
    expect(page.locator("#details")).to_contain_text(f"Unavailable: {HOSTILE}")
    assert page.locator("#main img, #details img").count() == 0
    for fact in ("idle for 9h", "compute 30%, at most 50%", "5Gi of 12Gi · 0% time"):
        expect(page.locator("#details")).to_contain_text(fact)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").click()
    link = page.evaluate("navigator.clipboard.readText()")
    assert link == f"{running.origin}/#context=east&node=gpu-0"
    assert page.context.cookies() == []

    with new_page(browser, 390) as theirs:
        theirs.goto(link)
        expect(
            theirs.get_by_role("heading", name="does not have the dashboard's key")
        ).to_be_visible()
        with dashboard(write_kubeconfig(tmp_path, prod=cluster.api.url)) as their_own:
            theirs.goto(their_own.address)
            theirs.get_by_label("Search").fill(link)
            expect(theirs.get_by_text('Your kubeconfig has no context "east"')).to_be_visible()
            theirs.get_by_label("Context").select_option("prod")
            expect(theirs.locator("#details")).to_contain_text("GPU-gpu-0-1")
            assert theirs.evaluate("document.documentElement.scrollWidth") == 390
        expect(theirs.get_by_role("status")).to_contain_text("The dashboard has stopped")


def test_teams_pods_themes_and_the_states_of_other_contexts(page):
    page.get_by_role("navigation").get_by_role("link", name="Teams").click()
    granted_to_ceiling = page.get_by_role("row", name="research").locator(".amount")
    expect(granted_to_ceiling).to_contain_text(["708Gi", "330Gi", "600Gi", "108Gi", "800Gi"])
    page.get_by_role("link", name="Idle grants").click()
    idle = [f"team/job-{number}" for number in (12, 24, 36, 48)]
    expect(page.get_by_role("rowheader")).to_have_text(["guest/lab", *idle])

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")

    page.get_by_label("Context").select_option("empty")
    expect(page.get_by_text("No pod asks for a GPU")).to_be_visible()
    page.get_by_role("navigation").get_by_role("link", name="GPUs").click()
    expect(page.get_by_text("No node offers GPUs or RDMA yet")).to_be_visible()
    page.get_by_label("Context").select_option("closed")
    expect(page.get_by_role("status")).to_contain_text("add you to the chart's value")
    expect(page.locator("#main")).to_be_empty()
