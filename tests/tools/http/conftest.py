import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from legate.auth import exchange, guard
from tests.tools.http.sites import PUBLIC, Network, Site


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Even a broken guard could look up no name, and reach nothing but this test's sites."""
    network, connect, strays = Network(), socket.socket.connect, []

    def stray(*arguments, **_):
        strays.append(arguments)
        raise OSError("this test may not use the network")

    def fenced(self, address):
        ours = address in [("127.0.0.1", port) for port in network.ports.values()]
        return connect(self, address) if ours else stray(address)

    monkeypatch.setattr(socket, "getaddrinfo", stray)
    monkeypatch.setattr(socket.socket, "connect", fenced)
    monkeypatch.setattr(guard, "_resolve", network.resolve)
    monkeypatch.setattr(exchange, "_network", network)
    yield network
    assert strays == []
    assert [each for each in network.sockets if each.fileno() != -1] == []


@pytest.fixture
def start(network):
    """Starts a site, under a name with a public address."""
    sites = []

    def start(name, tls=None):
        sites.append(site := Site(tls))
        network.hosts[name] = [PUBLIC]
        network.ports[site.server_port] = site.server_port
        site.url = f"{'https' if tls else 'http'}://{name}:{site.server_port}"
        return site

    yield start
    for site in sites:
        site.stop()


@pytest.fixture
def site(start):
    return start("shop.test")


@pytest.fixture
def other(start):
    return start("other.test")


@pytest.fixture
def certify(tmp_path, monkeypatch):
    """Gives a server's TLS context for a name, and makes clients trust it."""

    def certify(name):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        day = timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        file = tmp_path / f"{name}.pem"
        file.write_bytes(certificate.public_bytes(pem) + private)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        return context

    return certify
