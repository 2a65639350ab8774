import pytest

from gpushare.inspect.tickets import ticket_holdup
from gpushare.model import names
from tests.fakes.api_client import FakeClient
from tests.fakes.api_server import FakeApiServer

MADE = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "p-t"}]}


def sandbox(ready):
    return MADE | {"conditions": [{"type": "PodReadyToStartContainers", "status": ready}]}


@pytest.mark.parametrize(
    ("status", "may_read", "told"),
    [
        ({}, True, "its ticket has not been made: exceeded quota"),
        (MADE, True, None),
        (sandbox("False"), True, "its node has not prepared its ticket: overbooked"),
        (sandbox("False"), False, None),
        (sandbox("True"), True, None),
    ],
)
async def test_only_the_step_that_a_pod_is_still_at_is_quoted(status, may_read, told):
    server = FakeApiServer()
    for reason, message, stamp in (
        ("FailedResourceClaimCreation", "exceeded quota", "2"),
        ("FailedResourceClaimCreation", "template not found", "1"),
        ("FailedPrepareDynamicResources", "overbooked", "3"),
    ):
        event = {"reason": reason, "message": message, "lastTimestamp": stamp}
        about = {"metadata": {"generateName": "p"}, "involvedObject": {"uid": "1"}}
        server.create("/api/v1/namespaces/team/events", about | event)
    api = FakeClient(server)
    if not may_read:
        api.fault("GET", status=403)
    spec = {"resourceClaims": [{"name": "t", "resourceClaimTemplateName": names.TICKET_TEMPLATE}]}
    pod = {"metadata": {"uid": "1", "namespace": "team"}, "spec": spec, "status": status}
    assert await ticket_holdup(api, pod) == told
