"""The HTTP server that runs an app: its socket, its parser, and its guard against other sites' pages."""

import asyncio
import errno
import logging
import socket
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from netsharp.errors import Message, NetsharpError, Option
from netsharp.web.connection import Connection
from netsharp.web.guard import LocalOnly
from netsharp.wording import quoted

MOST_CONNECTIONS = 1000
_SECONDS_TO_FINISH = 3
_IDLE_SECONDS = 75
"""Clients and proxies give up sooner, so a connection never closes under their next request."""


class Listener:
    """A socket for a server. It takes the port at once, so that a mistake shows before slow work."""

    def __init__(self, host: str, port: int) -> None:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            self._socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise NetsharpError(f"cannot listen on {quoted(host)}, port {port}: ", _advice(error)) from None
        # A reply's head and body are two writes, and the second must not wait for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name, port = self._socket.getsockname()[:2]
        self.is_local = ip_address(name).is_loopback
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"

    def server(self, app: ASGIApp) -> uvicorn.Server:
        config = uvicorn.Config(
            LocalOnly(app) if self.is_local else app,
            http=Connection,
            ws="none",
            lifespan="off",
            workers=1,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        logging.getLogger("asyncio").addFilter(_is_no_reset)
        return uvicorn.Server(config)

    def run(self, server: uvicorn.Server) -> None:
        """Serve until Ctrl-C or SIGTERM, which are raised again once the requests under way are done."""
        server.run([self._socket])

    def close(self) -> None:
        self._socket.close()


def _advice(error: OSError | UnicodeError) -> str:
    number = getattr(error, "errno", None)
    if number == errno.EADDRINUSE:
        return Message("another program has that port; stop it, or choose another with ", Option("port"))
    if number == errno.EACCES:
        return Message("the system has reserved that port; choose another, above 1023, with ", Option("port"))
    examples = " one such as 127.0.0.1, or 0.0.0.0 for all"
    return Message("that is not an address of this computer; give ", Option("host"), examples)


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is cut off by Ctrl-C deserves no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _is_no_reset(record: logging.LogRecord) -> bool:
    """On Windows, asyncio prints a traceback whenever a browser drops a connection that is being closed."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectionResetError))
