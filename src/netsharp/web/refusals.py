"""A request that gets no predictions, and what its sender is told."""

import json
from collections.abc import Mapping

from starlette.responses import Response

from netsharp.errors import as_flag, reword

JSON = "application/json"


class Refusal(Exception):
    """An error reply. `field` is the part of the request at fault, such as `rows[2].age` or a header."""

    def __init__(self, status: int, field: str, detail: str) -> None:
        super().__init__(reword(detail, as_flag))
        self.status, self.field = status, field

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        return Response(json.dumps({"detail": str(self), "field": self.field}), self.status, headers, JSON)
