"""Finds the cluster's Prometheus, and asks it."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson
from yarl import URL

from gpushare.inspect.usage.queries import REPORTING, Stretch
from gpushare.kube.client import ApiError, Client, Json
from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.wording import some

# Prometheus's own limit on a query.
QUERY_SECONDS = 120
_PROBE_SECONDS = 5
_MOST_PROBED = 20
_SERVICE = re.compile(r"([a-z0-9-]+)/([a-z0-9-]+):([a-z0-9-]+)")
_SERVERS = re.compile("prometheus|thanos-query")
_COMPANIONS = re.compile(
    "exporter|alertmanager|operator$|pushgateway|adapter|grafana|state-metrics"
)
_WEB_PORTS = (9090, 80, 10902)
_LOGIN_NEEDED = (401, 403)
_ESCAPES = 'In a password, write "/" as %2F, "?" as %3F and "#" as %23'
_HOW_TO_NAME = "Name it with --prometheus URL, or --prometheus NAMESPACE/SERVICE:PORT"


@dataclass(frozen=True)
class Prometheus:
    # For people, so without a password.
    name: str
    # From a path under /api/v1, and its parameters, to the body of the answer.
    get: Callable[[str, dict[str, str]], Awaitable[str]]

    async def query(
        self, expression: str, moment: float, labels: Sequence[str] = ()
    ) -> dict[tuple[str, ...], float]:
        """By the values of those labels."""
        found = await self._ask("query", query=expression, time=str(moment))
        with self._reading():
            return {
                tuple(series["metric"].get(label, "") for label in labels): float(
                    series["value"][1]
                )
                for series in found
            }

    async def steps(self, expression: str, stretch: Stretch) -> list[tuple[int, float]]:
        """Each step at which it has a value."""
        first = stretch.end - stretch.seconds + stretch.step
        bounds = {"start": str(first), "end": str(stretch.end), "step": str(stretch.step)}
        found = await self._ask("query_range", query=expression, **bounds)
        with self._reading():
            return [(int(at), float(value)) for series in found for at, value in series["values"]]

    async def _ask(self, path: str, **params: str) -> Any:
        body = await self.get(path, params)
        with self._reading():
            answer = orjson.loads(body)
            if answer["status"] != "success":
                raise GpushareError(f"{self.name} refused a query: {answer['error']}")
            # Thanos and others answer with part of the data, and say so only here.
            if warnings := answer.get("warnings"):
                raise GpushareError(f"{self.name} may have left data out: {warnings[0]}")
            return answer["data"]["result"]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError):
            raise GpushareError(f"{self.name} does not answer as Prometheus does") from None


def is_url(address: str) -> bool:
    if re.match("https?://.", address, re.IGNORECASE):
        return True
    if _SERVICE.fullmatch(address):
        return False
    raise InvalidValueError(
        "--prometheus must be a URL such as http://localhost:9090, or NAMESPACE/SERVICE:PORT"
    )


@contextlib.asynccontextmanager
async def at_url(address: str) -> AsyncIterator[Prometheus]:
    """The kubeconfig's credentials are not sent there."""
    try:
        url = URL(address)
        name = str(url.with_user(None))
    except ValueError as error:
        raise InvalidValueError(f"--prometheus is no valid URL: {error}. {_ESCAPES}") from None
    if "@" in url.raw_path_qs + url.raw_fragment:
        raise InvalidValueError(f'--prometheus has an "@" after its host. {_ESCAPES}')

    async def get(path: str, params: dict[str, str]) -> str:
        try:
            async with session.get(url / "api/v1" / path, params=params) as response:
                if response.status in _LOGIN_NEEDED or response.content_type != "application/json":
                    said = f"{response.status} {response.reason}"
                    raise GpushareError(f"{name} answered {said}. {_advice(response.status)}")
                return await response.text(errors="replace")
        except TimeoutError:
            raise GpushareError(f"{name} did not answer in {QUERY_SECONDS} s") from None
        except aiohttp.ClientError as error:
            said = str(error).replace(str(url).rstrip("/"), name)
            raise GpushareError(f"{name} cannot be reached: {said}") from None

    timeout = aiohttp.ClientTimeout(total=QUERY_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
        yield Prometheus(name, get)


def _advice(status: int) -> str:
    if status in _LOGIN_NEEDED:
        return "Give a login as https://USER:PASSWORD@HOST, or use `kubectl port-forward`"
    if status >= 500:
        return "Try again once it is up, or past any proxy with `kubectl port-forward`"
    return "Is that Prometheus's address, with no page after it?"


def behind_service(api: Client, address: str) -> Prometheus:
    """Reached through the API server. `address` is NAMESPACE/SERVICE:PORT."""
    namespace, service = address.split("/")
    root = f"/api/v1/namespaces/{namespace}/services/{service}/proxy/api/v1"

    async def get(path: str, params: dict[str, str]) -> str:
        try:
            return await api.text(f"{root}/{path}", **params)
        except ApiError as error:
            way_round = ". With `kubectl port-forward`, pass --prometheus http://localhost:PORT"
            advice = way_round if error.status == 403 else ""
            raise GpushareError(f"{address}: {error}{advice}") from None

    return Prometheus(address, get)


def likely_services(services: Sequence[Json]) -> list[str]:
    """Each as NAMESPACE/SERVICE:PORT."""
    found = []
    for service in services:
        metadata, ports = service["metadata"], service["spec"].get("ports") or ()
        name = metadata["name"]
        if _SERVERS.search(name) and not _COMPANIONS.search(name):
            # The proxy takes an unnamed port by number, and any other by name.
            web = {port["port"]: port.get("name") or port["port"] for port in ports}
            if number := next((number for number in _WEB_PORTS if number in web), None):
                found.append(f"{metadata['namespace']}/{name}:{web[number]}")
    return sorted(found)


async def find(api: Client, now: float) -> Prometheus:
    """The one that scrapes the agents."""
    try:
        addresses = likely_services(await api.list("/api/v1/services"))
    except ApiError as error:
        if error.status != 403:
            raise
        raise GpushareError(
            f"you may not list Services to find Prometheus. {_HOW_TO_NAME}"
        ) from None
    if not addresses:
        raise GpushareError(f"no Service looks like Prometheus. {_HOW_TO_NAME}")
    if len(addresses) > _MOST_PROBED:
        raise GpushareError(f"{len(addresses)} Services look like Prometheus. {_HOW_TO_NAME}")
    servers = [behind_service(api, address) for address in addresses]
    obstacles = await asyncio.gather(*(_obstacle(server, now) for server in servers))
    good = [server for server, obstacle in zip(servers, obstacles, strict=True) if not obstacle]
    if not good:
        raise GpushareError(
            f"no Prometheus can be used ({'; '.join(obstacles[:3])}). {_HOW_TO_NAME}"
        )
    # One server often has several Services. Another namespace's may be anybody's.
    if len({server.name.partition("/")[0] for server in good}) > 1:
        names = some([server.name for server in good])
        raise GpushareError(f"{names} all have gpushare's metrics. {_HOW_TO_NAME}")
    return good[0]


async def _obstacle(server: Prometheus, now: float) -> str:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            scraped = await server.query(f"count(last_over_time({REPORTING}[1d]))", now)
    except TimeoutError:
        return f"{server.name} did not answer in {_PROBE_SECONDS} s"
    except GpushareError as error:
        return str(error)
    return "" if scraped else f"{server.name} does not scrape gpushare's agents"
