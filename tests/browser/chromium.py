"""Headless Chromium, for use inside a network that leads nowhere."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from gpushare.sandbox.namespaces import Namespaces

_FLAGS = ["--no-proxy-server", "--disable-gpu", "--disable-quic"]
_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 60_000


@contextmanager
def own_network():
    """Only a loopback, for this thread and all that it starts meanwhile. Needs root."""
    namespaces = Namespaces.create()
    try:
        with namespaces.network():
            yield
    finally:
        namespaces.destroy()


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is missing: run python -m tests.prerequisites"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, width=1440, height=900, **options):
    """Of a new profile. Fails if a script fails, breaks the policy, or asks another host."""
    faults = []

    def note_message(message):
        # Tests provoke failed requests.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(request.url)

    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", note_message)
        context.on("request", note_request)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        try:
            yield context.new_page()
        finally:
            assert not faults, faults
