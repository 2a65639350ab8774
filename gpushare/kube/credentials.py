"""Where the API server is and who we are to it: a pod's service account, or a kubeconfig."""

import os
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpushare.model.errors import GpushareError

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_REREAD_SECONDS = 30


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    # The Authorization header. Tokens rotate, so it is asked for on each request.
    authorization: Callable[[], Awaitable[str | None]]
    namespace: str = "default"
    server_name: str | None = None
    proxy: str | None = None


async def find_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """As kubectl does: a kubeconfig if there is one, else the pod's service account."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (_SERVICE_ACCOUNT / "token").exists()
    if in_pod and not (kubeconfig or context or kubeconfig_files(None)):
        return _from_service_account()
    return await _from_kubeconfig(kubeconfig, context)


def list_contexts(kubeconfig: str | None) -> tuple[list[str], str | None]:
    """The names of all contexts, and of the current one."""
    files = kubeconfig_files(kubeconfig)
    if not files:
        raise GpushareError(f"there is no kubeconfig at {_kubeconfig_path(kubeconfig)}")
    names: dict[str, None] = {}
    current = None
    for file in files:
        try:
            config = yaml.safe_load(file.read_bytes()) or {}
            names |= dict.fromkeys(entry["name"] for entry in config.get("contexts") or ())
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            raise GpushareError(f"{file} is not a readable kubeconfig: {error}") from None
        # The first file wins in kubectl, and the last in the client library.
        current = current or config.get("current-context")
    return list(names), current


def _kubeconfig_path(kubeconfig: str | None) -> str:
    return kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"


def kubeconfig_files(kubeconfig: str | None) -> list[Path]:
    paths = map(os.path.expanduser, _kubeconfig_path(kubeconfig).split(os.pathsep))
    return [Path(path) for path in paths if os.path.isfile(path) and os.path.getsize(path)]


def _from_service_account() -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")

    async def read_token() -> str:
        return f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text().strip()}"

    return Credentials(
        server=f"https://{url_host(host)}:{port}",
        tls=_trusting(str(_SERVICE_ACCOUNT / "ca.crt")),
        authorization=_reread(read_token),
        namespace=(_SERVICE_ACCOUNT / "namespace").read_text().strip(),
    )


def url_host(address: str) -> str:
    return f"[{address}]" if ":" in address else address


async def _from_kubeconfig(kubeconfig: str | None, context: str | None) -> Credentials:
    names, current = list_contexts(kubeconfig)
    context = context or current
    if context not in names:
        wrong = f'there is no context "{context}"' if context else "no context is current"
        raise GpushareError(f"{wrong}: the kubeconfig has {', '.join(names) or 'none'}")

    # Imported late: it loads every API model, which pods have no use for.
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.config import ConfigException, load_kube_config

    config: Any = Configuration()
    files = os.pathsep.join(map(str, kubeconfig_files(kubeconfig)))
    try:
        loader = await load_kube_config(files, context, config, False)  # type: ignore[no-untyped-call]
        tls = _trusting(config.ssl_ca_cert)
        if config.cert_file:
            tls.load_cert_chain(config.cert_file, config.key_file)
    except (ConfigException, OSError, ValueError) as error:
        raise GpushareError(f'context "{context}" cannot be used: {error}') from None
    if not config.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE

    async def refresh() -> str | None:
        await loader.load_and_set(config)
        return str(config.api_key.get("BearerToken", "")) or None

    return Credentials(
        server=config.host,
        tls=tls,
        authorization=_reread(refresh, first=config.api_key.get("BearerToken")),
        namespace=loader.current_context["context"].get("namespace") or "default",
        server_name=config.tls_server_name,
        proxy=config.proxy,
    )


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=ca_file)
    # Python 3.13's strict checks refuse the authorities of many long-lived clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def _reread(
    read: Callable[[], Awaitable[str | None]], first: str | None = None
) -> Callable[[], Awaitable[str | None]]:
    value, due = first, (time.monotonic() + _TOKEN_REREAD_SECONDS if first else 0.0)

    async def current() -> str | None:
        nonlocal value, due
        if time.monotonic() >= due:
            value, due = await read(), time.monotonic() + _TOKEN_REREAD_SECONDS
        return value

    return current
