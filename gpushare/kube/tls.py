"""Keeps the certificates in their Secret, in the webhook configurations and in the server."""

import asyncio
import contextlib
import logging
import ssl
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from gpushare.kube.certificates import KeyPair, renew, to_serve
from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror, follow

log = logging.getLogger(__name__)

_SERVICE = "gpushare"
_OWN_SECRET = "gpushare-certificates"
_ISSUED_SECRET = "gpushare-tls"
_WEBHOOK_NAMES = ("gpushare", "gpushare-volcano")
_WEBHOOK_KINDS = tuple(
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
)
_CHECK_SECONDS = 1


class Tls:
    """With ``issued``, cert-manager writes the Secret and the bundles, and this only reads them."""

    def __init__(self, api: Client, issued: bool, lifetime: timedelta) -> None:
        self._api, self._issued, self._lifetime = api, issued, lifetime
        self._secrets = f"/api/v1/namespaces/{api.namespace}/secrets"
        self._secret_name = _ISSUED_SECRET if issued else _OWN_SECRET
        self._changed = asyncio.Event()
        self._secret = Mirror(self._changed)
        self._webhooks = {
            (kind, name): Mirror(self._changed)
            for kind in _WEBHOOK_KINDS
            for name in _WEBHOOK_NAMES
        }
        self._served: KeyPair | None = None
        self._bundle = b""
        self.host = f"{_SERVICE}.{api.namespace}.svc"
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # For calls to the other replica, which serves the same name.
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Whether a certificate is being served which the API server has been told to trust.
        self.ready = False

    async def run(self) -> None:
        watched = {(self._secrets, self._secret_name): self._secret, **self._webhooks}
        async with asyncio.TaskGroup() as tasks:
            for (path, name), mirror in watched.items():
                selector = f"metadata.name={name}"
                tasks.create_task(follow(self._api, path, mirror, fieldSelector=selector))
            tasks.create_task(self._keep(list(watched.values())))

    async def _keep(self, mirrors: Sequence[Mirror]) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _CHECK_SECONDS)
            self._changed.clear()
            if not all(mirror.current for mirror in mirrors):
                continue
            try:
                await self._reconcile()
            except (ApiError, ssl.SSLError) as error:
                # A conflict only means that the other replica was first.
                if getattr(error, "status", None) != 409:
                    log.warning("certificates: %s", error)

    async def _reconcile(self) -> None:
        secret = next(iter(self._secret.objects.values()), None)
        if self._issued:
            data = _decoded(secret)
            if "tls.crt" in data and "tls.key" in data:
                self._serve(KeyPair(data["tls.crt"], data["tls.key"]), data.get("ca.crt", b""))
            self.ready = self._served is not None and all(
                hook["clientConfig"].get("caBundle")
                for _, configuration in self._configurations()
                for hook in configuration.get("webhooks") or ()
            )
            return
        if secret is None:
            log.warning("the Secret %s is missing: helm upgrade restores it", self._secret_name)
            return
        now = datetime.now(UTC)
        stored = _pairs(_decoded(secret))
        pairs = renew(stored, self.host, now, self._lifetime)
        if pairs != stored:
            await self._store(secret, pairs)
        bundle = b"".join(pair.certificate for pair in pairs)
        await self._publish(b64encode(bundle).decode())
        self._serve(to_serve(pairs, now), bundle)
        self.ready = True

    async def _store(self, secret: Json, pairs: Sequence[KeyPair]) -> None:
        data = {
            f"{index}.{suffix}": b64encode(content).decode()
            for index, pair in enumerate(pairs)
            for suffix, content in (("crt", pair.certificate), ("key", pair.key))
        }
        await self._api.replace(f"{self._secrets}/{self._secret_name}", secret | {"data": data})
        log.info("stored %d certificates", len(pairs))

    async def _publish(self, bundle: str) -> None:
        for path, configuration in self._configurations():
            hooks = [
                {"name": hook["name"], "clientConfig": {"caBundle": bundle}}
                for hook in configuration.get("webhooks") or ()
                if hook["clientConfig"].get("caBundle") != bundle
            ]
            if hooks:
                version = configuration["metadata"]["resourceVersion"]
                body = {"metadata": {"resourceVersion": version}, "webhooks": hooks}
                await self._api.patch(path, body, "strategic")

    def _configurations(self) -> list[tuple[str, Json]]:
        return [
            (f"{kind}/{name}", configuration)
            for (kind, name), mirror in self._webhooks.items()
            for configuration in mirror.objects.values()
        ]

    def _serve(self, pair: KeyPair, bundle: bytes) -> None:
        if pair != self._served:
            with tempfile.NamedTemporaryFile() as file:
                file.write(pair.key + b"\n" + pair.certificate)
                file.flush()
                self.server.load_cert_chain(file.name)
            self._served = pair
        if bundle and bundle != self._bundle:
            self.client.load_verify_locations(cadata=bundle.decode())
            self._bundle = bundle


def _decoded(secret: Json | None) -> dict[str, bytes]:
    return {key: b64decode(value) for key, value in ((secret or {}).get("data") or {}).items()}


def _pairs(data: dict[str, bytes]) -> list[KeyPair]:
    stems = sorted(key.removesuffix(".crt") for key in data if key.endswith(".crt"))
    return [KeyPair(data[f"{stem}.crt"], data.get(f"{stem}.key", b"")) for stem in stems]
