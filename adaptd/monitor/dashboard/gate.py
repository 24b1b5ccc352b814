"""Who may read the dashboard: the Host check and the token."""

import hashlib
import hmac
import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable

from adaptd.protocol.errors import Invalid


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return None


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Gate:
    def __init__(self, bound: Iterable[str], token: str | None, names: Iterable[str]) -> None:
        """`bound` are the addresses listened on; `names` are further host names to answer to."""
        if token and not re.fullmatch(r"[!-~]{1,256}", token):
            raise Invalid("the dashboard's token must be up to 256 ASCII characters, without spaces")
        self._local = all(ipaddress.ip_address(address).is_loopback for address in bound)
        if token == "" and self._local:
            raise Invalid("the dashboard's token is empty; give one, or leave it out to serve without one")
        self.token = token or (None if self._local else secrets.token_urlsafe(24))
        own = [] if self._local else [socket.gethostname(), f"{socket.gethostname()}.local"]
        self._names = {name.lower() for name in ("localhost", *own, *names)}

    def knows_host(self, name: str) -> bool:
        """Against DNS rebinding: another site can point its own host name at this machine, but cannot fake an address.

        The port is not checked, since tunnels and containers change it.
        """
        address = _address(name)
        return name.lower().removesuffix(".") in self._names or bool(
            address and (address.is_loopback or not self._local)
        )

    @property
    def cookie(self) -> str:
        """A hash of the token, since a cookie cannot hold every character that a token may."""
        return hashlib.sha256(f"adaptd dashboard {self.token}".encode()).hexdigest()

    def admits(self, token: str = "", cookie: str = "") -> bool:
        return self.token is None or _same(token, self.token) or _same(cookie, self.cookie)
