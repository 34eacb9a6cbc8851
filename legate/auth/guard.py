"""The HTTP transport for URLs that a model or a user chose. It refuses private addresses."""

import asyncio
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from legate.auth.exchange import Exchange, shown
from legate.domain.errors import ToolNetworkError

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Special ranges that some versions of Python call global, and Azure's host agent.
_SPECIAL = [
    ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "3fff::/20")
]


class GuardedTransport(httpx.AsyncBaseTransport):
    """Sends a request to the address that it checked, and raises only ToolErrors.

    `opt_out` is the variable that a refusal names. Give the client `timeout=TIMEOUT`, or httpx's
    default applies. A connection serves one request and closes with its response, so there is
    nothing to share between hosts, users or event loops, and no write is lost on a stale one.
    """

    def __init__(self, allow_private: bool, opt_out: str) -> None:
        self._allow_private = allow_private
        self._opt_out = opt_out

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        exchange = Exchange(request)
        try:
            with exchange.typed_errors():
                async with asyncio.timeout(exchange.timeouts["connect"]):
                    await exchange.connect(await self._addresses(request.url))
                return await exchange.send()
        except BaseException:
            await exchange.aclose()
            raise

    async def _addresses(self, url: httpx.URL) -> list[str]:
        try:
            addresses = await _resolve(url.raw_host.decode())
        except (OSError, UnicodeError):
            raise ToolNetworkError(f"cannot resolve the host {url.host!r}") from None
        if not (self._allow_private or all(_is_public(ip_address(each)) for each in addresses)):
            raise ToolNetworkError(
                f"refused {shown(url)}: its host has an address that is not public; "
                f"{self._opt_out}=1 allows that"
            )
        return addresses


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if embedded := address.ipv4_mapped or address.sixtofour or translated:
            return _is_public(embedded)
        if address not in _UNICAST:
            return False
    special = address.is_multicast or any(address in each for each in _SPECIAL)
    return address.is_global and not special
