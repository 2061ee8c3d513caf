"""The routes of `netsharp serve`."""

import json

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route

from netsharp.model import Model
from netsharp.web.endpoint import Predict
from netsharp.web.openapi import openapi_document
from netsharp.web.pages import fixed, page_routes
from netsharp.web.panel import describe_model
from netsharp.web.refusals import JSON, Refusal

_ROUTES = "this server has a page at /, POST /predict, GET /health and GET /openapi.json"


def create_app(model: Model, most_bytes: int, name: str = "model") -> FastAPI:
    predict = Predict(model, most_bytes)
    document = json.dumps(openapi_document(model.schema, predict.most_rows)).encode()
    panel = json.dumps(describe_model(model, name)).encode()
    # FastAPI's own pages of docs would load their scripts from the internet.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.router.routes += [
        Route("/predict", predict, methods=["POST"]),
        Route("/health", fixed(b'{"status":"ok"}', JSON)),
        Route("/openapi.json", fixed(document, JSON)),
        Route("/panel.json", fixed(panel, JSON)),
        *page_routes("serve"),
    ]
    app.add_exception_handler(HTTPException, _no_route)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Refusal(error.status_code, "path", f"{error.detail.lower()}; {_ROUTES}").response(error.headers)
