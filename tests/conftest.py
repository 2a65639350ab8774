import signal

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--no-chart", action="store_true", help="start the shared sandbox without gpushare in it"
    )


def pytest_sessionstart() -> None:
    """A terminated run unwinds as an interrupted one does, so that fixtures clean up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
