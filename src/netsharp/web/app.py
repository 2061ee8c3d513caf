"""The routes of `netsharp serve`."""

import json

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route

from netsharp.model import Model
from netsharp.web.openapi import openapi_document
from netsharp.web.predicting import Predict
from netsharp.web.refusals import JSON, Refusal

_ROUTES = "this server has POST /predict, GET /health and GET /openapi.json"


def create_app(model: Model, most_bytes: int) -> FastAPI:
    predict = Predict(model, most_bytes)
    document = json.dumps(openapi_document(model.schema, predict.most_rows)).encode()

    async def health(request: Request) -> Response:
        return Response(b'{"status":"ok"}', media_type=JSON)

    async def openapi(request: Request) -> Response:
        return Response(document, media_type=JSON)

    # FastAPI's own pages of docs would load their scripts from the internet.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.router.routes += [
        Route("/predict", predict, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", openapi),
    ]
    app.add_exception_handler(HTTPException, _no_route)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Refusal(error.status_code, "path", f"{error.detail.lower()}; {_ROUTES}").response(error.headers)
