"""The studio's routes: for data, for the editor, and for runs and their models."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import Receive, Scope, Send

from netsharp.api.models import load
from netsharp.errors import NetsharpError
from netsharp.model import Model
from netsharp.model.predictor import TRAINING_ROWS
from netsharp.web.endpoint import Predict
from netsharp.web.panel import describe_model
from netsharp.web.refusals import Refusal
from netsharp.web.studio.choices import Draft, Export, Order, Reading
from netsharp.web.studio.editor import check_script
from netsharp.web.studio.history import History
from netsharp.web.studio.preview import preview
from netsharp.web.studio.runs import EXPORTS, MODEL, REPORT, Runs, export_run
from netsharp.web.studio.uploads import add_demo, add_files
from netsharp.web.studio.workspace import Workspace

MOST_BYTES_TO_PREDICT = 32_000_000


def data_routes(workspace: Workspace, runs: Runs) -> APIRouter:
    router, shelf = APIRouter(), workspace.data

    @router.get("/data")
    def listing() -> Any:
        return [{"id": number, **msgspec.to_builtins(record)} for number, record in shelf.records()]

    @router.post("/data")
    async def upload(request: Request) -> Any:
        async with request.form(max_files=2, max_fields=0) as form:
            sent = (file for file in form.getlist("file") if isinstance(file, UploadFile))
            if not (files := [(file.filename or "", file.file) for file in sent]):
                raise Refusal(422, "file", 'the form has no field "file"')
            return {"id": await run_in_threadpool(add_files, shelf, files)}

    @router.post("/data/demo")
    def demo() -> Any:
        return {"id": add_demo(shelf)}

    @router.put("/data/{number}")
    def read(number: int, reading: Reading) -> Any:
        """Keep the choices, and say what they make of the file."""
        record = shelf.read(number)
        record.reading = reading.model_dump(exclude_defaults=True)
        shelf.write(number, record)
        return preview(workspace.data_file(number), reading).shown

    @router.delete("/data/{number}")
    def remove(number: int) -> None:
        shelf.read(number)
        if any(workspace.runs.read(run).data == number for run in runs.activity()):
            raise Refusal(409, "path", "a run is using this data; stop it first")
        shelf.remove(number)

    @router.post("/check")
    def check(draft: Draft) -> Any:
        data = None if draft.data is None else preview(workspace.data_file(draft.data), draft.reading)
        return check_script(
            draft.script, lambda script: data.sizes_for(script, draft.image_size) if data else None
        )

    return router


def run_routes(workspace: Workspace, runs: Runs) -> APIRouter:
    router, shelf, history = APIRouter(prefix="/runs"), workspace.runs, History(workspace, runs)

    def finished(number: int) -> Path:
        if shelf.read(number).status != "done":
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
        return {"id": runs.submit(order, workspace.data_file(order.data))}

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
            description |= preview(workspace.data_file(record.data), Reading(**record.reading)).for_panel
        return description

    class Predicting:
        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            _, predict = await run_in_threadpool(served, finished(scope["path_params"]["number"]))
            await predict(scope, receive, send)

    router.add_route("/runs/{number:int}/predict", Predicting(), ["POST"])  # type: ignore[arg-type]
    return router
