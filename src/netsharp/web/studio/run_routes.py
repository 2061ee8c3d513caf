"""The routes for runs and their models."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import Receive, Scope, Send

from netsharp.errors import NetsharpError
from netsharp.loading import load
from netsharp.model import Model
from netsharp.model.predictor import TRAINING_ROWS
from netsharp.web.panel import describe_model
from netsharp.web.predicting import Predict
from netsharp.web.refusals import Refusal
from netsharp.web.studio.choices import Export, Order, Reading
from netsharp.web.studio.data_routes import data_file
from netsharp.web.studio.exporting import EXPORTS, export_run
from netsharp.web.studio.history import History
from netsharp.web.studio.preview import preview
from netsharp.web.studio.runs import MODEL, REPORT, Runs
from netsharp.web.studio.workspace import Workspace

MOST_BYTES_TO_PREDICT = 32_000_000


def run_routes(workspace: Workspace, runs: Runs) -> APIRouter:
    router, shelf, history = APIRouter(prefix="/runs"), workspace.runs, History(workspace, runs)

    def finished(number: int) -> Path:
        if shelf.read(number)["status"] != "done":
            raise Refusal(409, "path", f"run {number} has not finished, so it has no model")
        return shelf.path(number)

    @lru_cache(maxsize=2)
    def served(folder: Path) -> tuple[Model, Predict]:
        model = load(folder / MODEL, threads=1)  # a run may be using the cores
        return model, Predict(model, MOST_BYTES_TO_PREDICT)

    @router.get("")
    def overview(shown: int | None = None, beside: Annotated[tuple[int, ...], Query()] = ()) -> Response:
        return JSONResponse(history.overview(shown, beside))

    @router.post("")
    def submit(order: Order) -> Any:
        return {"id": runs.submit(order, data_file(workspace, order.data))}

    @router.post("/{number}/stop")
    def stop(number: int) -> None:
        runs.stop(number)

    @router.post("/{number}/resume")
    def resume(number: int) -> None:
        runs.resume(number)

    @router.delete("/{number}")
    def remove(number: int) -> None:
        shelf.read(number)
        if number in runs.activity():
            raise Refusal(409, "path", f"run {number} has not ended; stop it first")
        shelf.remove(number)

    @router.get("/{number}/report")
    def report(number: int) -> Response:
        return FileResponse(finished(number) / REPORT, filename=f"run-{number}.html")

    @router.get("/{number}/results")
    def results(number: int) -> Any:
        return (finished(number) / REPORT).read_text("utf-8")

    @router.get("/{number}/model")
    def model_file(number: int) -> Response:
        return FileResponse(finished(number) / MODEL, filename=f"run-{number}.netsharp")

    @router.post("/{number}/exports")
    def export(number: int, export: Export) -> Any:
        finished(number)
        path, lines = export_run(workspace, number, export)
        return {"file": path.name, "lines": lines}

    @router.get("/{number}/exports/{name}")
    def exported(number: int, name: str) -> Response:
        for path in finished(number).glob(f"{EXPORTS}/model*"):
            if path.name == name:
                return FileResponse(path, filename=name)
        raise Refusal(404, "path", f"run {number} has no such export")

    @router.get("/{number}/panel.json")
    def panel(number: int) -> Any:
        record, model = shelf.read(number), served(finished(number))[0]
        description = {
            **describe_model(model, f"Run {number}"),
            "holdsRows": TRAINING_ROWS in model.predictor.arrays,
        }
        with suppress(Refusal, NetsharpError):  # the data has been removed, or is too large
            description |= preview(
                data_file(workspace, record["data"]), Reading(**record["reading"])
            ).for_panel
        return description

    class Predicting:
        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            _, predict = await run_in_threadpool(served, finished(scope["path_params"]["number"]))
            await predict(scope, receive, send)

    router.add_route("/runs/{number:int}/predict", Predicting(), ["POST"])  # type: ignore[arg-type]
    return router
