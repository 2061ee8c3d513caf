"""Telling which user's program is calling. Any user of a computer can connect to its loopback address."""

import os
import platform
import secrets
import sys
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response

from netsharp.web.refusals import Refusal

Address = tuple[str, int]

_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_LOCAL, _REMOTE, _USER, _INODE = 1, 2, 7, 9


def new_key() -> str | None:
    """Make a secret for the address that the studio prints, if the system cannot say who is calling."""
    return None if _can_tell_users_apart() else secrets.token_urlsafe(24)


def answer_for_key(request: HTTPConnection, key: str) -> Response | None:
    """Answer a browser that lacks the key, or give None. It gets it as a cookie from the printed address."""
    cookie = f"netsharp-studio-{request.scope['server'][1]}"  # all ports of a host share their cookies
    if secrets.compare_digest(request.query_params.get("key", "").encode(), key.encode()):
        response = RedirectResponse("/", 303)
        response.set_cookie(cookie, key, httponly=True)
        return response
    if secrets.compare_digest(request.cookies.get(cookie, "").encode(), key.encode()):
        return None
    return Refusal(
        403, "key", "open the whole address that `netsharp studio` printed, with its key"
    ).response()


def _can_tell_users_apart() -> bool:
    """Linux can, since it lists each socket's owner. Under WSL, the browser's belongs to Windows."""
    return sys.platform == "linux" and "microsoft" not in platform.release().lower() and _TABLES[0].exists()


def is_own_user(client: Address, server: Address) -> bool:
    # A table that changes while it is read may skip a line.
    for table in (*_TABLES, *_TABLES):
        ends = [_as_listed(address, table is _TABLES[1]) for address in (client, server)]
        for line in table.read_text().splitlines() if table.exists() else ():
            fields = line.split() if ends[0] in line else None
            # A socket that has been closed has no inode, and is listed as root's.
            if fields and [fields[_LOCAL], fields[_REMOTE]] == ends and fields[_INODE] != "0":
                return int(fields[_USER]) == os.geteuid()
    return False


def _as_listed(address: Address, is_mapped: bool) -> str:
    """Spell an address as Linux lists it. Java and .NET reach an IPv4 address through an IPv6 socket."""
    host, port = address
    packed = (IPv6Address(f"::ffff:{host}") if is_mapped else IPv4Address(host)).packed
    return "".join(f"{word:08X}" for word in memoryview(packed).cast("I")) + f":{port:04X}"
