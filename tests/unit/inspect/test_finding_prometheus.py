import asyncio
import json

import pytest

from gpushare.inspect.usage.prometheus import find
from gpushare.kube.client import ApiError
from gpushare.model.errors import GpushareError

# As kube-prometheus-stack makes them.
STACK = {
    "monitoring/prometheus-operated": {"name": "http-web", "port": 9090},
    "monitoring/kps-kube-prometheus-stack-prometheus": {"name": "http-web", "port": 9090},
    "monitoring/kps-kube-prometheus-stack-operator": {"name": "https", "port": 443},
    "monitoring/kps-prometheus-node-exporter": {"name": "http-metrics", "port": 9100},
    "monitoring/kps-grafana": {"name": "http-web", "port": 80},
}
OTHER = {"team/prometheus-server": {"port": 80}}


class Services:
    """Those in the `scraping` namespaces have gpushare's metrics."""

    def __init__(self, ports, *scraping, forbidden=""):
        self.ports, self.scraping, self.forbidden = ports, scraping, forbidden

    async def list(self, path):
        if self.forbidden == "list":
            raise ApiError(403, "forbidden")
        named = (dict(zip(("namespace", "name"), n.split("/"), strict=True)) for n in self.ports)
        return [
            {"metadata": metadata, "spec": {"ports": [port]}}
            for metadata, port in zip(named, self.ports.values(), strict=True)
        ]

    async def text(self, path, **params):
        if self.forbidden == "proxy":
            raise ApiError(403, "forbidden")
        result = [{"metric": {}, "value": [0, "1"]}] if path.split("/")[4] in self.scraping else []
        return json.dumps({"status": "success", "data": {"result": result}})


@pytest.mark.parametrize(
    ("scraping", "name"),
    [
        ("monitoring", "monitoring/kps-kube-prometheus-stack-prometheus:http-web"),
        ("team", "team/prometheus-server:80"),
    ],
)
def test_the_one_that_scrapes_the_agents_is_taken(scraping, name):
    assert asyncio.run(find(Services(STACK | OTHER, scraping), 0)).name == name


@pytest.mark.parametrize(
    ("services", "message"),
    [
        (Services({}), "no Service looks like Prometheus"),
        (Services(OTHER), "does not scrape gpushare's agents"),
        (Services(STACK | OTHER, "monitoring", "team"), "all have gpushare's metrics"),
        (Services(OTHER, "team", forbidden="list"), "you may not list Services"),
        (Services(OTHER, "team", forbidden="proxy"), "kubectl port-forward"),
    ],
)
def test_otherwise_it_says_why_and_how_to_name_one(services, message):
    with pytest.raises(GpushareError, match=f"{message}.*--prometheus URL"):
        asyncio.run(find(services, 0))
