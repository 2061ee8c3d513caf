"""The routes for data and for the editor."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from netsharp.web.refusals import Refusal
from netsharp.web.studio.checking import check_script
from netsharp.web.studio.choices import Draft, Reading
from netsharp.web.studio.preview import preview
from netsharp.web.studio.runs import Runs
from netsharp.web.studio.uploading import add_demo, add_files
from netsharp.web.studio.workspace import Workspace


def data_file(workspace: Workspace, number: int) -> Path:
    return workspace.data.path(number) / str(workspace.data.read(number)["name"])


def data_routes(workspace: Workspace, runs: Runs) -> APIRouter:
    router, shelf = APIRouter(), workspace.data

    @router.get("/data")
    def listing() -> Any:
        return [{"id": number, **record} for number, record in shelf.records()]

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
        """Keeps the choices, and says what they make of the file."""
        shelf.write(number, {**shelf.read(number), "reading": reading.model_dump(exclude_defaults=True)})
        return preview(data_file(workspace, number), reading).shown

    @router.delete("/data/{number}")
    def remove(number: int) -> None:
        shelf.read(number)
        if any(workspace.runs.read(run)["data"] == number for run in runs.activity()):
            raise Refusal(409, "path", "a run is using this data; stop it first")
        shelf.remove(number)

    @router.post("/check")
    def check(draft: Draft) -> Any:
        data = None if draft.data is None else preview(data_file(workspace, draft.data), draft.reading)
        return check_script(draft.script, data, draft.image_size)

    return router
