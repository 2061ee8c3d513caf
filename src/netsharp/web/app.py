"""The routes of `netsharp serve`."""

import json

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route

from netsharp.model import Model
from netsharp.web.endpoint import Predict
from netsharp.web.openapi import openapi_document
from netsharp.web.pages import page_routes
from netsharp.web.panel import describe_model
from netsharp.web.refusals import JSON, Refusal

_ROUTES = "this server has a page at /, POST /predict, GET /health and GET /openapi.json"


def create_app(model: Model, most_bytes: int, name: str = "model") -> FastAPI:
    predict = Predict(model, most_bytes)
    documents = {
        "/health": {"status": "ok"},
        "/openapi.json": openapi_document(model, predict.most_rows),
        "/panel.json": describe_model(model, name),
    }
    # FastAPI's own pages of docs would load their scripts from the internet.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.router.routes += [Route("/predict", predict, methods=["POST"]), *page_routes("serve")]
    for path, document in documents.items():
        reply = Response(json.dumps(document, separators=(",", ":")), media_type=JSON)
        app.router.routes.append(Route(path, reply, methods=["GET"]))
    app.add_exception_handler(HTTPException, _no_route)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Refusal(error.status_code, "path", f"{error.detail.lower()}; {_ROUTES}").response(error.headers)
