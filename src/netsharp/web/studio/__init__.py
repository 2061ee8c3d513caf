"""The server behind `netsharp studio`. It trains and exports by running the command line."""

from netsharp.web.studio.app import create_studio
from netsharp.web.studio.runs import Runs
from netsharp.web.studio.workspace import Workspace

__all__ = ["Runs", "Workspace", "create_studio"]
