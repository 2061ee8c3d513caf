"""Two repairs to uvicorn's quick HTTP parser."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HEAD = 65_536


class Connection(HttpToolsProtocol):
    """uvicorn's quick HTTP parser, with two repairs.

    httptools would gather a request's address and headers without end, so they get a limit.
    It also drops the body of a request that offers to upgrade to HTTP/2, as Java's client does by default.
    Such a request is parsed again without the offer.
    """

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        while True:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
            except HttpParserError:
                return self.send_400_response("The request is not valid HTTP.")
        if self._head_bytes > LONGEST_HEAD:
            self.send_400_response(f"The headers are longer than {LONGEST_HEAD:,} bytes.")
        return None

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":  # an upgrade whatever its headers
            raise HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _head_without_upgrade(self) -> bytes:
        start = b"%s %s HTTP/%s" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])
