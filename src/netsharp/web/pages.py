"""The built pages and their scripts. Their source is in the repository's `frontend` folder."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
PAGE_HEADERS = {
    # The editor and the charts style their elements inline. No script runs but the bundle.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def page_routes(name: str) -> list[BaseRoute]:
    async def page(request: Request) -> Response:
        return FileResponse(STATIC / f"{name}.html", headers=PAGE_HEADERS)

    return [Route("/", page), Mount("/static", _Assets(directory=STATIC))]


class _Assets(StaticFiles):
    def file_response(self, *arguments: object, **options: object) -> Response:
        """Make a browser ask whether its copy is still good, so that an upgrade shows at once."""
        response = super().file_response(*arguments, **options)  # type: ignore[arg-type]
        response.headers.update(PAGE_HEADERS)
        return response
