"""The studio's server."""

from collections import deque
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from netsharp.errors import NetsharpError, Option, as_flag, reword
from netsharp.frontends.netsharp.lexer import RESERVED
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES
from netsharp.graph import ACTIVATIONS
from netsharp.views.controls import as_control
from netsharp.web.pages import page_routes
from netsharp.web.refusals import Refusal
from netsharp.web.studio import uploads
from netsharp.web.studio.access import answer_for_key, is_own_user
from netsharp.web.studio.choices import LONGEST_SCRIPT, MENUS
from netsharp.web.studio.editor import starters
from netsharp.web.studio.routes import MOST_BYTES_TO_PREDICT, data_routes, run_routes
from netsharp.web.studio.runs import Runs
from netsharp.web.studio.workspace import Workspace

_MOST_JSON_BYTES = 8 * LONGEST_SCRIPT
_CONNECTIONS_REMEMBERED = 32


def create_studio(workspace: Workspace, runs: Runs, key: str | None) -> FastAPI:
    """Build the application. `key` is from `new_key`."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.router.routes += page_routes("studio")
    app.include_router(data_routes(workspace, runs), prefix="/api")
    app.include_router(run_routes(workspace, runs), prefix="/api")
    for kind in (Refusal, NetsharpError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(_Gate, key=key)

    @app.get("/api/studio")
    def constants() -> Any:
        words = {
            "keyword": sorted(RESERVED),
            "bundle": list(BUNDLE_ATTRIBUTES),
            "function": list(ACTIVATIONS),
            "attribute": sorted({"Biases"}.union(*BUNDLE_ATTRIBUTES.values())),
        }
        return {
            "folder": str(workspace.folder),
            "mostBytes": uploads.MOST_BYTES,
            "words": words,
            "starters": starters(None),
            "menus": MENUS,
        }

    return app


class _Gate:
    """Refuses other users, a large body unread, and a page elsewhere that embeds, which sends no Origin."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key
        self._admitted: deque[object] = deque(maxlen=_CONNECTIONS_REMEMBERED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._key and (answer := answer_for_key(Request(scope), self._key)):
            await answer(scope, receive, send)
            return
        refusal = _fault(scope["path"], Headers(scope=scope))
        if not self._key and not await self._is_own(scope):
            detail = (
                "this studio belongs to another user of the computer; start your own, with another "
                + as_flag(Option("port"))
            )
            refusal = Refusal(403, "user", detail)
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    async def _is_own(self, scope: Scope) -> bool:
        """Whether the caller is our own user. The answer is kept for each connection, as it takes a moment.

        A connection is known by its address object, since its port may be reused.
        """
        if any(client is scope["client"] for client in self._admitted):
            return True
        if is_own := await run_in_threadpool(is_own_user, scope["client"], scope["server"]):
            self._admitted.append(scope["client"])
        return is_own


def _fault(path: str, headers: Headers) -> Refusal | None:
    if path.startswith("/api/") and headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return Refusal(403, "Sec-Fetch-Site", "the studio answers no other site's pages")
    if "transfer-encoding" in headers:
        return Refusal(411, "Content-Length", "Content-Length: the studio must know a body's size beforehand")
    most = MOST_BYTES_TO_PREDICT if path.endswith("/predict") else _MOST_JSON_BYTES
    most = uploads.MOST_BYTES if path == "/api/data" else most
    if int(headers.get("content-length", 0)) > most:
        detail = (
            f"this is more than the studio's limit of {most / 1e6:,g} MB; the command line takes larger files"
        )
        return Refusal(413, "body", detail)
    return None


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return error.response()
        case RequestValidationError():
            first = error.errors()[0]
            field = str(next(part for part in reversed(first["loc"]) if isinstance(part, str)))
            return Refusal(422, field, f"{field.replace('_', ' ')}: {first['msg'].lower()}").response()
        case HTTPException():
            return Refusal(error.status_code, "path", error.detail).response(error.headers)
        case OSError():
            return Refusal(507, "path", f"the studio's folder cannot be used: {error.strerror}").response()
    return Refusal(422, "body", reword(str(error), as_control)).response()
