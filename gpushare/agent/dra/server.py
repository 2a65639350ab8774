"""The plugin's two gRPC services, on one socket in the folder that the kubelet watches."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from gpushare.agent.deviceplugin.kubelet import is_listening
from gpushare.agent.dra.prepare import Preparer
from gpushare.agent.wire import dra_pb2 as wire
from gpushare.agent.wire import pluginregistration_pb2 as registration
from gpushare.model import names
from gpushare.model.errors import GpushareError

log = logging.getLogger(__name__)

_SOCKET_PREFIX = f"{names.DRA_DRIVER}-"
# The kubelet gives a call 45 seconds.
_CALL_SECONDS = 20


class DraSocket:
    """Each has a name of its own. The kubelet knows several at once, and calls the newest."""

    def __init__(self, folder: Path, preparer: Preparer, on_registered: Callable[[], None]) -> None:
        self.path = folder / f"{_SOCKET_PREFIX}{secrets.token_hex(4)}.sock"
        self.registered = False
        self._preparer, self._on_registered = preparer, on_registered
        self._server = grpc.aio.server(handlers=self._handlers())

    async def start(self) -> None:
        self._server.add_insecure_port(f"unix:{self.path}")
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(grace=_CALL_SECONDS)
        self.path.unlink(missing_ok=True)

    def has_peer(self) -> bool:
        """Whether another agent listens. Removes dead ones' sockets, or the kubelet dials them."""
        others = set(self.path.parent.glob(f"{_SOCKET_PREFIX}*.sock")) - {self.path}
        # One that is about to listen refuses for a moment. Its owner then makes another.
        dead = {path for path in others if not is_listening(path)}
        for path in dead:
            path.unlink(missing_ok=True)
        return others != dead

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        def unary(method: Any, request: Any) -> Any:
            return grpc.unary_unary_rpc_method_handler(
                method, request.FromString, lambda answer: answer.SerializeToString()
            )

        services = {
            "pluginregistration.Registration": {
                "GetInfo": unary(self._info, registration.InfoRequest),
                "NotifyRegistrationStatus": unary(self._status, registration.RegistrationStatus),
            },
            "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
                "NodePrepareResources": unary(self._prepare, wire.NodePrepareResourcesRequest),
                "NodeUnprepareResources": unary(
                    self._unprepare, wire.NodeUnprepareResourcesRequest
                ),
            },
        }
        return [grpc.method_handlers_generic_handler(*service) for service in services.items()]

    async def _info(self, *_: object) -> registration.PluginInfo:
        # With no endpoint, the kubelet goes on using this socket.
        return registration.PluginInfo(
            type="DRAPlugin", name=names.DRA_DRIVER, supported_versions=["v1.DRAPlugin"]
        )

    async def _status(
        self, status: registration.RegistrationStatus, _: object
    ) -> registration.RegistrationStatusResponse:
        self.registered = status.plugin_registered
        if self.registered:
            log.info("registered the DRA driver %s with the kubelet", names.DRA_DRIVER)
            self._on_registered()
        else:
            log.warning("the kubelet refused the DRA driver: %s", status.error)
        return registration.RegistrationStatusResponse()

    async def _prepare(
        self, request: wire.NodePrepareResourcesRequest, _: object
    ) -> wire.NodePrepareResourcesResponse:
        answers = await asyncio.gather(*map(self._prepare_one, request.claims))
        uids = (claim.uid for claim in request.claims)
        return wire.NodePrepareResourcesResponse(claims=dict(zip(uids, answers, strict=True)))

    async def _prepare_one(self, claim: wire.Claim) -> wire.NodePrepareResourceResponse:
        try:
            ticket, devices = await self._preparer.prepare(claim.namespace, claim.name, claim.uid)
        except (GpushareError, OSError) as error:
            return wire.NodePrepareResourceResponse(error=f"gpushare: {error}")
        device = wire.Device(
            pool_name=ticket.pool, device_name=ticket.device, cdi_device_ids=devices
        )
        return wire.NodePrepareResourceResponse(devices=[device])

    async def _unprepare(
        self, request: wire.NodeUnprepareResourcesRequest, _: object
    ) -> wire.NodeUnprepareResourcesResponse:
        for claim in request.claims:
            self._preparer.unprepare(claim.uid)
        return wire.NodeUnprepareResourcesResponse(
            claims={claim.uid: wire.NodeUnprepareResourceResponse() for claim in request.claims}
        )
