"""CNTK's `.cntk` configs, run on the layers API. See docs/brainscript.md.

config/ reads the outer settings, and `commands.py` plans and runs the actions in actions/. `builders.py`
turns a network's text into functions of `netsharp.cntk`, through language/ and library/.
"""

from netsharp.brainscript.actions.action import Epoch, Listener, Results
from netsharp.brainscript.commands import run

__all__ = ["Epoch", "Listener", "Results", "run"]
