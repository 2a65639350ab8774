"""Requests to the API server, in raw JSON: typed models cost seconds for each thousand pods."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, Self

import aiohttp
import orjson
from yarl import URL

from gpushare import __version__
from gpushare.kube.credentials import Credentials, find_credentials
from gpushare.kube.decoding import decode
from gpushare.model.errors import GpushareError

Json = dict[str, Any]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_PAGE = 500
# As many as kubectl makes.
COMMAND_RETRIES = 10

_AGENT_PORT = 9400


class ApiError(GpushareError):
    """``status`` is the HTTP status, or 0 when no answer came and a write may yet happen."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Keyword arguments are query parameters, spelt as the API spells them.

    ``retries`` is how often to obey a busy server's Retry-After. The roles make none: to them a 429
    is an answer, such as a disruption budget's, and they have their own loops.
    """

    def __init__(self, credentials: Credentials, timeout: float = 15, retries: int = 0) -> None:
        self.credentials = credentials
        self._timeout = aiohttp.ClientTimeout(total=timeout)
        self._retries = retries
        self._failures: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        self._http_proxy = credentials.proxy
        proxy = URL(credentials.proxy or "")
        if proxy.scheme.startswith("socks"):
            # Imported late, as the container image lacks it.
            import aiohttp_socks

            self._failures += (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError)
            self._failures += (aiohttp_socks.ProxyTimeoutError, asyncio.IncompleteReadError)
            self._http_proxy = None
            connector: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
                host=proxy.host or "",
                port=proxy.port or 1080,
                username=proxy.user,
                password=proxy.password,
                rdns=True,
                ssl=credentials.tls,
                limit=0,
            )
        else:
            connector = aiohttp.TCPConnector(ssl=credentials.tls, limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers={
                "User-Agent": f"gpushare/{__version__}",
                "Accept-Encoding": "gzip" if credentials.compressed else "identity",
            },
        )

    @classmethod
    async def connect(
        cls,
        kubeconfig: str | None = None,
        context: str | None = None,
        timeout: float = 15,
        *,
        retries: int = 0,
        attended: bool = True,
    ) -> Self:
        """Unless ``attended``, a credential plugin does not get the terminal."""
        return cls(await find_credentials(kubeconfig, context, attended=attended), timeout, retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def namespace(self) -> str:
        return self.credentials.namespace

    async def get(self, path: str, **params: str | int) -> Any:
        """The path decides the type, so callers state it: ``pod: Pod = await api.get(...)``."""
        return await self._json("GET", path, params)

    async def text(self, path: str, **params: str | int) -> str:
        async with self._request("GET", path, params) as response:
            return (await response.read()).decode(errors="replace")

    async def pages(self, path: str, **params: str | int) -> AsyncIterator[Json]:
        """One consistent list, in pieces, so that a large one is never in memory at once."""
        params = {"limit": _PAGE, **params}
        while True:
            page = await self.get(path, **params)
            yield page
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def list(self, path: str, **params: str | int) -> builtins.list[Any]:
        return [item async for page in self.pages(path, **params) for item in page["items"] or ()]

    async def create(self, path: str, body: Json, **params: str | int) -> Json:
        return await self._json("POST", path, params, body)

    async def replace(self, path: str, body: Json, **params: str | int) -> Json:
        return await self._json("PUT", path, params, body)

    async def patch(
        self,
        path: str,
        body: Json | builtins.list[Json],
        kind: Literal["merge", "json", "strategic"] = "merge",
        **params: str | int,
    ) -> Json:
        return await self._json("PATCH", path, params, body, _PATCH_TYPES[kind])

    async def delete(self, path: str, body: Json | None = None, **params: str | int) -> Json:
        return await self._json("DELETE", path, params, body)

    async def lines(
        self, path: str, silence: float | None, **params: str | int
    ) -> AsyncGenerator[bytes, None]:
        """A watch or a log. It fails after ``silence`` seconds without a byte."""
        timeout = aiohttp.ClientTimeout(connect=self._timeout.total, sock_read=silence)
        async with self._request("GET", path, params, timeout=timeout) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *complete, rest = (rest + chunk).split(b"\n")
                for line in complete:
                    yield line
            if rest:
                yield rest

    async def _json(
        self,
        method: str,
        path: str,
        params: dict[str, str | int],
        body: object = None,
        content_type: str = "application/json",
    ) -> Json:
        async with self._request(method, path, params, body, content_type) as response:
            content = await response.read()
        try:
            answer: Json = decode(content)
        except orjson.JSONDecodeError:
            raise ApiError(0, f"{self.credentials.server} did not answer in JSON") from None
        return answer

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        params: dict[str, str | int],
        body: object = None,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self.credentials
        try:
            for retries_left in range(self._retries, -1, -1):
                headers = list(credentials.impersonation)
                if body is not None:
                    headers.append(("Content-Type", content_type))
                if authorization := await credentials.authorization():
                    headers.append(("Authorization", authorization))
                async with self._session.request(
                    method,
                    credentials.server + path,
                    params=params,
                    data=None if body is None else orjson.dumps(body),
                    headers=headers,
                    timeout=timeout or self._timeout,
                    proxy=self._http_proxy,
                ) as response:
                    if response.status < 400:
                        yield response
                        return
                    if response.status == 401:
                        credentials.expire()
                    pause = _retry_after(response)
                    if pause is None or not retries_left:
                        raise ApiError(response.status, _message(await response.read(), response))
                await asyncio.sleep(pause)
        except TimeoutError:
            raise ApiError(0, f"{self._route} did not answer in time") from None
        except aiohttp.ClientHttpProxyError as error:
            # Its own text has the proxy's password.
            refusal = f"the proxy answered {error.status} {error.message}"
            raise ApiError(0, f"{self._route} cannot be reached: {refusal}") from None
        except self._failures as error:
            raise ApiError(0, f"{self._route} cannot be reached: {error}") from None

    @property
    def _route(self) -> str:
        server, proxy = self.credentials.server, self.credentials.proxy
        return f"{server} (through the proxy {URL(proxy).with_user(None)})" if proxy else server


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    """A write that got a 5xx may have happened, so only its caller may repeat it."""
    seconds = response.headers.get("Retry-After", "")
    harmless = response.status == 429 or (response.status >= 500 and response.method == "GET")
    return int(seconds) if harmless and seconds.isdecimal() and int(seconds) <= 60 else None


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def agent_path(namespace: str, pod: str, route: str) -> str:
    """Through the API server's proxy, so that the caller needs no way into the pods' network."""
    return f"{pod_path(namespace, f'{pod}:{_AGENT_PORT}')}/proxy/{route}"


def _message(content: bytes, response: aiohttp.ClientResponse) -> str:
    try:
        return str(orjson.loads(content)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return content[:200].decode(errors="replace").strip() or f"HTTP {response.status}"
