"""The keys of one cluster. Any local user can reach a loopback port, so both ends need one."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bzlyard.rbe.daemon.state import HOST, ClusterPaths, write_secret

_PEM = serialization.Encoding.PEM


def write_certificates(paths: ClusterPaths) -> None:
    """The authority's own key is never stored, so nothing more can be signed with it."""
    signer = ec.generate_private_key(ec.SECP256R1())
    authority = _certificate("authority", signer, signer, x509.BasicConstraints(True, 0))
    paths.access.authority.write_bytes(authority)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(HOST))]
    server = x509.SubjectAlternativeName(hosts)
    client = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
    for name, certificate, key_file, extension in (
        ("server", paths.server_certificate, paths.server_key, server),
        ("client", paths.access.certificate, paths.access.key, client),
    ):
        key = ec.generate_private_key(ec.SECP256R1())
        certificate.write_bytes(_certificate(name, key, signer, extension))
        plain = serialization.NoEncryption()
        write_secret(key_file, key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, plain))


def _certificate(name: str, key: Any, signer: Any, extension: Any) -> bytes:
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .issuer_name(_name("authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # Another machine's clock may be behind.
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(extension, critical=False)
        .sign(signer, hashes.SHA256())
    )
    return bytes(certificate.public_bytes(_PEM))


def _name(role: str) -> Any:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"bzlyard {role}")])
