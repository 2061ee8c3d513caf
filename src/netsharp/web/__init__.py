"""A model as a web service. It needs the `web` extra."""

from netsharp.web.app import create_app
from netsharp.web.server import Listener

__all__ = ["Listener", "create_app"]
