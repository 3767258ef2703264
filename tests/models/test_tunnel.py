"""HTTPS through a company's proxy, as a hosted API is really reached. All of it is on loopback."""

import asyncio
import datetime
import os
import ssl
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from provider_server import KEY, Say, serving

from turnout.errors import SetupError
from turnout.models.messages import Message, Request
from turnout.models.model import Model

HOST = "models.invalid"
HELLO = Request("", [Message("user", "Hello")])


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, HOST)])
    day = datetime.timedelta(1)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path = tmp_path / "own.pem"
    path.write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return path


@pytest.fixture
async def proxy(certificate, monkeypatch):
    """Set HTTPS_PROXY to a tunnel that leads to a provider, and give all that it saw."""
    tls, seen = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), bytearray()
    tls.load_cert_chain(certificate)

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            seen.extend(data)
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        seen.extend(head := await reader.readuntil(b"\r\n\r\n"))
        if b"bWU6cHJveHktcGFzc3dvcmQ=" not in head:
            writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        back, on = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, on), pipe(back, writer), return_exceptions=True)

    async with serving(tls) as server:
        server.checks, server.replies = False, [Say("tunnelled")]
        listening = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        port = listening.sockets[0].getsockname()[1]
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:proxy-password@127.0.0.1:{port}")
        yield seen
        listening.close()


def hosted():
    return Model("anthropic:m", base_url=f"https://{HOST}", api_key=KEY)


async def test_a_call_goes_through_the_tunnel_and_the_proxy_never_sees_the_key(proxy, certificate):
    program = f"""
from turnout import Agent, Model
model = Model("anthropic:m", base_url="https://{HOST}", api_key="{KEY}")
print(Agent("Hi").run_sync("Hi", model=model).output)"""
    env = {**os.environ, "SSL_CERT_FILE": str(certificate)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, env=env, stdout=asyncio.subprocess.PIPE
    )
    assert (await process.communicate())[0].strip() == b"tunnelled"
    assert proxy.startswith(f"CONNECT {HOST}:443".encode()) and KEY.encode() not in proxy


async def test_a_certificate_that_nobody_vouches_for_is_refused(proxy):
    with pytest.raises(SetupError, match="SSL_CERT_FILE"):
        await hosted().complete(HELLO)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [("proxy-", "wrong-", "proxy's user name and password"), ("http", "socks5", "SOCKS")],
)
async def test_a_mistake_in_the_proxy_names_its_fix(proxy, monkeypatch, old, new, says):
    monkeypatch.setenv("HTTPS_PROXY", os.environ["HTTPS_PROXY"].replace(old, new))
    with pytest.raises(SetupError, match=says) as raised:
        await hosted().complete(HELLO)
    assert "-password" not in str(raised.value)
