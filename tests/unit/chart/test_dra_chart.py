"""What the chart installs for tickets."""

from gpushare.agent.settings import AgentSettings
from gpushare.model import names
from tests.unit.chart.test_chart import helm, pod_specs, render, settings_of

DRA = {"deviceHandover": "dra", "contextOverhead": "300Mi"}
CLASS = ("DeviceClass", names.TICKET_CLASS)


def agent_settings(objects):
    (agent,) = pod_specs(objects)["gpushare-agent"]["containers"]
    return AgentSettings.from_json(agent["args"][-1].removeprefix("--settings="))


def test_dra_has_its_class_and_tells_the_agent_the_overhead():
    objects = render(DRA)
    assert names.DRA_DRIVER in objects[CLASS]["spec"]["selectors"][0]["cel"]["expression"]
    assert agent_settings(objects).dra.context_overhead == 300


def test_another_handover_still_serves_tickets_but_needs_no_dra_api():
    objects = render(version="v1.34.1-eks-56e63d8")
    assert agent_settings(objects).dra
    assert settings_of(objects).tickets
    assert not any(made["apiVersion"].startswith("resource.k8s.io") for made in objects.values())


def test_an_older_cluster_gets_nothing_of_it_and_is_told_why():
    assert "needs Kubernetes 1.34, and this is v1.33.5" in helm(DRA, version="v1.33.5").stderr
    objects = render(version="v1.33.5")
    assert not any("ticket" in name for _, name in objects)
    assert (agent_settings(objects).dra, settings_of(objects).tickets) == (None, False)
    assert pod_specs(objects)["gpushare-agent"]["terminationGracePeriodSeconds"] == 75
