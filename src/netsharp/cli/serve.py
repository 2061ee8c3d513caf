"""netsharp serve"""

import gc
from contextlib import closing
from pathlib import Path

from netsharp.cli.terminal import messages, plain, show_diagnostic, show_notes
from netsharp.errors import NetsharpError
from netsharp.loading import load


def run_serve(
    model_path: Path, host: str, port: int, max_body_mb: int, threads: int | None, weights: Path | None
) -> None:
    try:
        from netsharp.web import Listener, create_app
    except ModuleNotFoundError as error:
        raise NetsharpError(f'serving needs {error.name}; run: pip install "netsharp[web]"') from None

    with closing(Listener(host, port)) as listener:
        model = load(model_path, threads, weights=weights)
        show_notes(model.notes, model_path.name)
        server = listener.server(create_app(model, max_body_mb * 1_000_000))
        if not listener.is_local:
            show_diagnostic("warning: whoever can reach this address can use the model, with no password")
        routes = "POST /predict, GET /health, GET /openapi.json"
        messages().print(plain(f"Serving {model_path.name} at {listener.url}"), soft_wrap=True)
        messages().print(f"{routes}. Ctrl-C stops it.")
        gc.freeze()  # or a full collection would walk every imported object while requests wait
        listener.run(server)
