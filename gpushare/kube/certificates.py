"""The webhook's certificates, and which to serve when.

Each is self-signed and is its own root. A new one is trusted long before it is served, and an old
one until it expires, so no request fails while they rotate.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class KeyPair:
    certificate: bytes
    key: bytes

    @cached_property
    def _parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate)

    @property
    def made(self) -> datetime:
        return self._parsed.not_valid_before_utc + _CLOCK_SKEW

    def spent(self, now: datetime) -> float:
        """How much of its life has passed: 0 when new, 1 when it expires."""
        return (now - self.made) / (self._parsed.not_valid_after_utc - self.made)

    def usable(self, host: str, now: datetime) -> bool:
        try:
            hosts = self._parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            key = serialization.load_pem_private_key(self.key, None)
        except (ValueError, TypeError, x509.ExtensionNotFound):
            return False
        return (
            host in hosts.value.get_values_for_type(x509.DNSName)
            and key.public_key() == self._parsed.public_key()
            and now < self._parsed.not_valid_after_utc
        )


def make_pair(host: str, now: datetime, lifetime: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"gpushare {secrets.token_hex(4)}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def renew(pairs: Sequence[KeyPair], host: str, now: datetime, lifetime: timedelta) -> list[KeyPair]:
    """What should be stored, oldest first: a new pair joins when the newest is half spent."""
    kept = [pair for pair in pairs if pair.usable(host, now)]
    if not kept or kept[-1].spent(now) >= 0.5 or now - kept[-1].made >= lifetime / 2:
        kept.append(make_pair(host, now, lifetime))
    return kept


def to_serve(pairs: Sequence[KeyPair], now: datetime) -> KeyPair:
    """The newest that every API server has had time to learn of."""
    lasting = [pair for pair in pairs if pair.spent(now) < 0.9] or pairs
    return next((pair for pair in reversed(lasting) if pair.spent(now) >= 0.2), lasting[0])
