"""The annotations of gangs and borrowing, and guarantees, as people type them."""

import json

import pytest

from gpushare.admission.mutation import mutate
from gpushare.admission.policies import check_policy
from gpushare.admission.settings import AdmissionSettings
from gpushare.model import names
from gpushare.model.request import GangRequest, Request
from tests.unit.model.test_stored_formats import FORMATS


def admitted(asked, **spec):
    annotations = {f"gpushare.io/{key}": v for key, v in {"gpu-memory": "4Gi", **asked}.items()}
    pod = {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "c"}], **spec},
    }
    return mutate(pod, AdmissionSettings(volcano=True), None)


@pytest.mark.parametrize(
    ("asked", "version", "gang", "borrow"),
    [
        ({}, 1, None, True),
        ({"borrow": "true"}, 1, None, True),
        ({"borrow": " False "}, 2, None, False),
        ({"gang": "ring", "gang-size": " 4"}, 2, GangRequest("ring", 4), True),
    ],
)
def test_only_what_an_older_leader_would_ignore_is_written_in_version_2(
    asked, version, gang, borrow
):
    stored = admitted(asked).pod["metadata"]["annotations"][names.REQUEST]
    request = Request.from_json(stored)
    assert (json.loads(stored)["version"], request.gang, request.borrow) == (version, gang, borrow)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"gang": "ring"}, "add gpushare.io/gang-size"),
        ({"gang-size": "4"}, "add gpushare.io/gang as"),
        ({"gang": "ring", "gang-size": "0"}, "from 1 to 1024"),
        ({"gang": "ring", "gang-size": "1025"}, "from 1 to 1024"),
        ({"gang": "$(JOB)", "gang-size": "2"}, "cannot name a gang"),
        ({"gangsize": "2"}, "did you mean gpushare.io/gang-size"),
        ({"borrow": "no"}, 'neither "true" nor "false"'),
        ({"borrow": False}, 'write "false"'),
    ],
)
def test_a_mistake_is_named(asked, words):
    (fault,) = admitted(asked).findings.faults
    assert words in fault.message


def test_volcanos_pods_are_sent_to_volcanos_gangs():
    (fault,) = admitted({"gang": "a", "gang-size": "2"}, schedulerName="volcano").findings.faults
    assert "minMember" in fault.message


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"guaranteed": {"gpuMemroy": "8Gi"}}, "did you mean gpuMemory?"),
        ({"guaranteed": {"gpuMemory": 160}}, "did you mean 160Gi?"),
        ({"guaranteed": "8Gi"}, "must be a mapping"),
        ({"guaranteed": {}}, "limits nothing"),
        ({"gpuMemory": "4Gi", "guaranteed": {"gpuMemory": "8Gi"}}, "allows only 4Gi"),
        ({"idle": {"after": 2}}, "write 45s, 90m, 1h30m or 2d"),
        ({"idle": {"after": "2 hours"}}, "not a duration"),
        ({"idle": {"after": "1s"}}, "too short"),
        ({"idle": {"action": "evict"}}, "required"),
        ({"idle": {"after": "2h", "action": "delete"}}, "'warn' or 'evict'"),
        ({"idle": {"after": "2h", "acton": "evict"}}, "did you mean action?"),
        ({"idle": "2h"}, "must be a mapping"),
    ],
)
def test_a_mistake_in_a_guarantee_or_an_idle_rule_is_named(spec, words):
    quota = {"kind": "GPUQuota", "spec": {"namespaces": ["a"], **spec}}
    (fault,) = check_policy(quota, 477).faults
    assert words in fault.message


def test_the_stored_sample_of_a_gang_opens_whole():
    request = Request.from_json((FORMATS / "request-v2-gang.json").read_text())
    assert (request.gang, request.borrow) == (GangRequest("ring", 4), False)
    assert request.admitted == 1_798_000_000_123_456
