"""Opens the user's browser without putting the key on a command line, which all users can read."""

import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>gpushare</title>
<meta http-equiv="refresh" content="0; url={address}">
<a href="{address}">Open the dashboard</a>
"""


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """By a file that leads there, in a folder that only this user can enter."""
    with tempfile.TemporaryDirectory(prefix="gpushare-", ignore_cleanup_errors=True) as folder:
        page = Path(folder, "dashboard.html")
        page.write_text(_PAGE.format(address=html.escape(address)))
        # With some browsers the call lasts until their window is closed.
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        yield
