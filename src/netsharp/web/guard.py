"""Keeping web pages from elsewhere away from a server on this computer."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from netsharp.web.refusals import Refusal
from netsharp.wording import quoted


class LocalOnly:
    """Keeps other sites' pages away from a server on this computer.

    A page can post to any address, and can read the reply once its own name points to 127.0.0.1.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if scope["type"] == "lifespan" or (_is_local(host) and origin in (None, b"http://" + host)):
            return await self._app(scope, receive, send)
        field, found = ("Origin", origin or b"") if _is_local(host) else ("Host", host)
        detail = (
            f"{field}: {quoted(found.decode('latin-1'))} is not this server, which answers only to localhost "
            "and loopback addresses, and to no other site's pages; see `netsharp serve --host`"
        )
        return await Refusal(403, field, detail).response()(scope, receive, send)


@lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
