import asyncio
import gzip
import itertools
import socket
import tracemalloc
import zlib

import httpx
import pytest

from legate.auth import exchange
from legate.auth.exchange import TIMEOUT
from legate.auth.guard import GuardedTransport, _resolve
from legate.domain.errors import (
    ToolArgumentError,
    ToolCertificateError,
    ToolError,
    ToolNetworkError,
    ToolTimeoutError,
    is_unanswered,
)
from tests.tools.http.sites import PUBLIC, redirect, reply

ENDLESS = b"HTTP/1.1 200 OK\r\n\r\n"
NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
    169.254.169.254 100.64.0.1 100.127.255.255 224.0.0.1 239.1.1.1 240.0.0.1 255.255.255.255
    192.0.0.192 192.0.2.1 198.18.0.1 168.63.129.16
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 ff0e::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::1 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:f5ff:fffe
"""


def client(allow_private=False):
    transport = GuardedTransport(allow_private, "THE_SWITCH")
    return httpx.AsyncClient(transport=transport, timeout=TIMEOUT, follow_redirects=True)


async def failure(kind, url, method="GET", **options):
    with pytest.raises(kind) as caught:
        await client().request(method, url, **options)
    return caught.value


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_a_host_with_any_address_that_is_not_public_is_refused(network, address):
    network.hosts["shop.test"] = [PUBLIC, address]
    error = await failure(ToolNetworkError, "http://ada:hunter2@shop.test/a?key=hunter2", "POST")
    assert str(error) == (
        "refused http://shop.test/a: its host has an address that is not public; "
        "THE_SWITCH=1 allows that"
    )
    assert not is_unanswered(error)
    assert network.dialled == []


@pytest.mark.parametrize(
    "address", [PUBLIC, "100.128.0.1", "2606:2800::1", f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}"]
)
async def test_the_address_that_was_checked_is_the_one_dialled(network, site, address):
    answers = iter([[address], ["127.0.0.1"]])
    network.hosts["shop.test"] = lambda: next(answers)
    assert (await client().get(site.url)).text == "ok"
    assert network.dialled == [address]
    assert site.seen[0].headers["Host"] == f"shop.test:{site.server_port}"
    await failure(ToolNetworkError, site.url)


async def test_the_systems_resolver_gives_each_address_once(monkeypatch):
    found = [(0, 0, 0, "", (PUBLIC, 0))] * 2 + [(0, 0, 0, "", ("::1", 0, 0, 0))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    assert await _resolve("shop.test") == [PUBLIC, "::1"]


async def test_private_addresses_can_be_allowed(site):
    response = await client(allow_private=True).get(f"http://127.0.0.1:{site.server_port}")
    assert response.text == "ok"


async def test_each_redirect_is_checked(site, other):
    site.routes["/"] = redirect(f"http://127.0.0.1:{other.server_port}")
    assert "not public" in str(await failure(ToolNetworkError, site.url))
    assert other.seen == []


@pytest.mark.parametrize(
    "url",
    ["file:///etc/hosts", "ftp://shop.test", "shop.test", "http://", "http://shop.test:99999"],
)
async def test_only_http_urls_are_fetched(network, site, url):
    assert "is not a full http:// or https:// URL" in str(await failure(ToolArgumentError, url))
    assert network.dialled == []


async def test_the_next_address_is_tried(network, site):
    network.hosts["shop.test"] = ["2606:2800::1", PUBLIC]
    network.down.add("2606:2800::1")
    assert (await client().get(site.url)).text == "ok"


async def test_proxies_in_the_environment_are_ignored(site, other, monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{other.server_port}")
    assert (await client().get(site.url)).text == "ok"
    assert other.seen == []


async def test_a_request_that_never_left_is_not_in_doubt(network, site):
    unknown = await failure(ToolNetworkError, "http://nowhere.test", "POST")
    assert str(unknown) == "cannot resolve the host 'nowhere.test'"
    network.down.add(PUBLIC)
    dead = await failure(ToolNetworkError, f"{site.url}/?key=hunter2", "POST")
    assert str(dead).startswith(f"POST {site.url}/ could not connect: ")
    assert not is_unanswered(unknown)
    assert not is_unanswered(dead)


async def test_a_dead_server_is_named_with_the_cause(site):
    site.stop()
    error = await failure(ToolNetworkError, site.url)
    assert str(error) == f"GET {site.url} could not connect: Connection refused"


async def test_a_server_that_speaks_no_tls(site):
    error = await failure(ToolNetworkError, site.url.replace("http", "https"))
    assert "TLS failed" in str(error)


async def test_a_connection_that_hangs_times_out(network, site, monkeypatch):
    monkeypatch.setattr(network, "connect_tcp", lambda *_: asyncio.Event().wait())
    error = await failure(ToolTimeoutError, site.url, "POST", timeout=0.01)
    assert str(error).endswith("could not connect within 0.01 s")
    assert not is_unanswered(error)


@pytest.mark.parametrize(("method", "in_doubt"), [("GET", False), ("POST", True)])
async def test_a_silent_server_times_out(site, method, in_doubt):
    site.routes["/"] = site.hang
    limit = httpx.Timeout(5, read=0.05)
    error = await failure(ToolTimeoutError, f"{site.url}/?key=hunter2", method, timeout=limit)
    assert str(error).startswith(f"{method} {site.url}/ ")
    assert is_unanswered(error) == in_doubt


@pytest.mark.parametrize("start_of_it", [b"HTTP/1.1 200 OK\r\nSlow: ", ENDLESS])
async def test_a_dripping_server_ends(site, start_of_it, monkeypatch):
    def drip(_):
        yield start_of_it
        while not site.ended.wait(0.005):
            yield b"x"

    site.routes["/"] = drip
    monkeypatch.setattr(exchange, "_READS_IN_ALL", 0.01)
    assert str(await failure(ToolTimeoutError, site.url)).endswith("did not finish within 0.15 s")


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"you sent key=hunter2\r\n\r\n",
        reply("whole")[:-2],
        reply("not gzip", Content_Encoding="gzip"),
        reply(gzip.compress(b"whole", mtime=0)[:-9], Content_Encoding="gzip"),
    ],
)
@pytest.mark.slow
async def test_a_babbling_server_is_not_quoted(site, answer):
    site.routes["/"] = answer
    error = await failure(ToolNetworkError, site.url, "PUT")
    assert str(error) == f"PUT {site.url} got no complete and valid HTTP answer"
    assert is_unanswered(error)


async def test_a_header_that_is_not_valid_is_not_quoted(site):
    error = await failure(ToolArgumentError, site.url, headers={"Key": "hunter2\r\nHost: x"})
    assert "hunter2" not in str(error)
    assert site.seen == []


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
@pytest.mark.parametrize("size", [0, 65536, 300_001])
async def test_a_compressed_answer_is_opened(site, coding, pack, size):
    site.routes["/"] = reply(pack(b"a" * size), Content_Encoding=coding)
    assert (await client().get(site.url)).content == b"a" * size


@pytest.mark.parametrize("coding", ["zstd", "gzip, gzip"])
async def test_a_compression_that_was_not_offered_is_refused(site, coding):
    site.routes["/"] = reply("x", Content_Encoding=coding)
    assert f"answered in {coding}" in str(await failure(ToolError, site.url))
    assert site.seen[0].headers["Accept-Encoding"] == "gzip"


async def test_an_endless_answer_is_cut_off(site):
    site.routes["/"] = lambda _: itertools.chain([ENDLESS], itertools.repeat(b"x" * 65536))
    assert "larger than 16,000,000 bytes" in str(await failure(ToolError, site.url))


async def test_a_bomb_is_never_opened_whole(site, monkeypatch):
    await client().get(site.url)  # Whatever is imported on first use would count below.
    site.routes["/"] = reply(gzip.compress(bytes(20_000_000)), Content_Encoding="gzip")
    monkeypatch.setattr(exchange, "_MAX_BYTES", 100_000)
    tracemalloc.start()
    try:
        assert "larger than 100,000 bytes" in str(await failure(ToolError, site.url))
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


async def test_tls_checks_the_name_of_each_host_that_shares_an_address(network, start, certify):
    tls, names = certify("shop.test"), []
    tls.sni_callback = lambda _socket, name, _context: names.append(name)
    site, shared = start("shop.test", tls), client()
    network.hosts["other.test"] = [PUBLIC]
    assert (await shared.get(site.url)).text == "ok"
    with pytest.raises(ToolCertificateError, match=r"not valid for 'other\.test'"):
        await shared.get(site.url.replace("shop", "other"))
    assert names == ["shop.test", "other.test"]
    assert len(site.seen) == 1


async def test_a_certificate_that_nobody_vouches_for_is_refused(start, certify):
    site = start("shop.test", certify("shop.test"))
    certify("other.test")
    error = await failure(ToolCertificateError, site.url, "POST")
    assert "the certificate was refused: self" in str(error)
    assert not is_unanswered(error)


async def test_a_cancelled_request_closes_its_socket(network, site):
    arrived, loop = asyncio.Event(), asyncio.get_running_loop()
    site.routes["/"] = lambda seen: loop.call_soon_threadsafe(arrived.set) and site.hang(seen)
    task = asyncio.create_task(client().get(site.url))
    await arrived.wait()
    task.cancel()
    await asyncio.wait([task])
    assert [each.fileno() for each in network.sockets] == [-1]


def test_one_client_outlives_event_loops_and_keeps_no_socket(network, site):
    shared = client()
    assert [asyncio.run(shared.get(site.url)).text for _ in range(3)] == ["ok"] * 3
    assert [each.fileno() for each in network.sockets] == [-1] * 3
