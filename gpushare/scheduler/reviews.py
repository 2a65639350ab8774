"""The AdmissionReview envelope around a webhook."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ConfigDict

from gpushare.kube.client import Json
from gpushare.model.errors import GpushareError
from gpushare.scheduler.bodies import Handler, check_depth, json_route, parse

log = logging.getLogger(__name__)


class _Request(BaseModel):
    model_config = ConfigDict(extra="ignore")
    uid: str


class _Review(BaseModel):
    request: _Request


def review_route(decide: Callable[[Json], Awaitable[Json]]) -> Handler:
    """``decide`` turns a review's request into its response. Whatever it raises is a refusal."""

    async def review(body: Any) -> Json:
        check_depth(body)
        uid = parse(_Review, body).request.uid
        try:
            response = await decide(body["request"])
        except GpushareError as error:
            response = _refusal(str(error))
        except Exception as error:
            log.exception("review %.64s failed", uid)
            response = _refusal(f"gpushare could not read this object: {error!r:.200}")
        return {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {**response, "uid": uid},
        }

    return json_route(review)


def _refusal(message: str) -> Json:
    return {"allowed": False, "status": {"code": 400, "message": message}}
