"""Who may read the dashboard: a browser on this machine that has the key of this run.

The key travels in a header. A cookie would go to every other port of 127.0.0.1 too, whoever
listens there. The page's own files hold nothing of a cluster and need no key, so that a link
without one opens for anyone who runs a dashboard of their own.
"""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def new_key() -> str:
    return secrets.token_urlsafe(24)


def address(port: int, key: str) -> str:
    """Browsers send no fragment, and the page takes it out of the address bar."""
    return f"http://{HOST}:{port}/#key={key}"


def guard(port: int, key: str) -> Middleware:
    # Another name that resolves to this machine would be another site's.
    hosts = {name if port == 80 else f"{name}:{port}" for name in (HOST, "localhost")}
    expected = f"Bearer {key}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Host", "").lower() not in hosts:
            raise web.HTTPForbidden(text=f"This dashboard answers only as {HOST}:{port}.\n")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.path.startswith("/api/") and not secrets.compare_digest(given, expected):
            raise web.HTTPForbidden(text="Open the address that gpushare dashboard printed.\n")
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
