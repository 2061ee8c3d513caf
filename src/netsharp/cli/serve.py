"""`netsharp serve` and `netsharp studio`, which listen for HTTP requests."""

import gc
import signal
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path

from netsharp.api.models import load
from netsharp.cli.terminal import messages, plain, show_diagnostic, show_notes
from netsharp.errors import NetsharpError, needs_extra


@contextmanager
def _needing_web(subject: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise NetsharpError(needs_extra(subject, "web")) from error


def run_serve(
    model_path: Path, host: str, port: int, max_body_mb: int, threads: int | None, weights: Path | None
) -> None:
    with _needing_web("serving"):
        from netsharp.web import Listener, create_app

    with closing(Listener(host, port)) as listener:
        model = load(model_path, threads, weights=weights)
        show_notes(model.notes, model_path.name)
        server = listener.server(create_app(model, max_body_mb * 1_000_000, model_path.name))
        if not listener.is_local:
            show_diagnostic("warning: whoever can reach this address can use the model, with no password")
        routes = "Try it there in a browser, or use POST /predict, GET /health and GET /openapi.json"
        messages().print(plain(f"Serving {model_path.name} at {listener.url}"), soft_wrap=True)
        messages().print(f"{routes}. Ctrl-C stops it.")
        gc.freeze()  # or a full collection would walk every imported object while requests wait
        if sys.platform != "win32":  # for systemd, dying of SIGTERM is a clean stop, and status 143 a failure
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        listener.run(server)


def run_studio(port: int, folder: Path | None, opens_browser: bool) -> None:
    with _needing_web("the studio"):
        from netsharp.web import Listener
        from netsharp.web.studio import Runs, Workspace, create_studio
        from netsharp.web.studio.access import new_key
        from netsharp.web.studio.worker import READER

    with closing(Listener("127.0.0.1", port)) as listener:
        workspace = Workspace(folder or user_data_path("netsharp", appauthor=False) / "studio")
        with workspace.held(), closing(Runs(workspace)) as runs:
            key, console = new_key(), messages()
            server = listener.server(create_studio(workspace, runs, key))
            address = f"{listener.url}/?key={key}" if key else listener.url
            console.print(f"The studio is at {address}", soft_wrap=True)
            console.print(plain(f"Data and runs are kept in {workspace.folder}"), soft_wrap=True)
            console.print("Ctrl-C stops it.")
            if opens_browser and console.is_terminal:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            gc.freeze()  # or a full collection would hold the editor's diagnostics up
            threading.Thread(target=READER.run, args=[int], daemon=True).start()  # ready for the first file
            try:
                listener.run(server)
            finally:
                READER.interrupt()
