"""A private certificate authority, and the certificates of nodes and gateways."""

import datetime
import ipaddress
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from felix_broker.core.errors import Refused
from felix_broker.local.files import write_private
from felix_broker.local.home import Home

_AUTHORITY_DAYS = 3650
_CERTIFICATE_DAYS = 825  # the longest that macOS accepts


@dataclass(frozen=True, repr=False)
class Credentials:
    """What one server needs for TLS, as PEM."""

    certificate: str
    key: str
    authority: str

    @classmethod
    def read(cls, certificate: Path, key: Path, authority: Path) -> Self:
        check_pair(certificate, key)
        try:
            texts = [path.read_text(encoding="utf-8-sig") for path in (certificate, key, authority)]
            x509.load_pem_x509_certificates(texts[-1].encode())
        except ValueError:
            raise Refused("invalid", f"{authority} holds no PEM certificate. Give your authority's.") from None
        return cls(*texts)

    def save(self, folder: Path) -> None:
        for name, text in (("cert.pem", self.certificate), ("key.pem", self.key), ("ca.pem", self.authority)):
            write_private(folder / name, text)


def check_pair(certificate: Path, key: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise Refused(
            "invalid",
            f"{certificate} and {key} cannot be used ({error.strerror}). "
            "Give a PEM certificate and its own key, with no passphrase.",
        ) from None


class Authority:
    """The home's own, made on first use."""

    def __init__(self, home: Home) -> None:
        key_file = home.path / "ca-key.pem"
        if not home.ca_file.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            name = _name("felix-agents CA")
            draft = _draft(name, name, key, _AUTHORITY_DAYS, authority=True)
            write_private(key_file, _key_pem(key))
            write_private(home.ca_file, _pem(draft.sign(key, hashes.SHA256())))
        try:
            self._certificate = x509.load_pem_x509_certificate(home.ca_file.read_bytes())
            found = serialization.load_pem_private_key(key_file.read_bytes(), None)
            if not isinstance(found, ec.EllipticCurvePrivateKey):
                raise ValueError("not a key that was made here")
            if found.public_key() != self._certificate.public_key():
                raise ValueError("another authority's key")
        except (FileNotFoundError, ValueError, TypeError):
            raise Refused(
                "invalid",
                f"{key_file} is missing, or is not the key of {home.ca_file}. Restore it, or pass --tls-cert, "
                "--tls-key and --tls-ca.",
            ) from None
        self._key = found

    def issue(self, hosts: Sequence[str]) -> Credentials:
        key = ec.generate_private_key(ec.SECP256R1())
        # A node is the client of the routes that it dials.
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        certificate = (
            _draft(_name("felix-agents"), self._certificate.subject, key, _CERTIFICATE_DAYS, authority=False)
            .add_extension(x509.SubjectAlternativeName(map(_alternative, dict.fromkeys(hosts))), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
            .add_extension(uses, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return Credentials(_pem(certificate), _key_pem(key), _pem(self._certificate))


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, *, authority: bool
) -> x509.CertificateBuilder:
    # From yesterday, for machines whose clocks are behind.
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    end = start + datetime.timedelta(days=days)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), start, end)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    plain = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain).decode()
