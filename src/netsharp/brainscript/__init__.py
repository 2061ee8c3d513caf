"""CNTK's `.cntk` configs, run on the layers API. See docs/brainscript.md.

config/ reads the outer settings, language/ and library/ turn a network's text into functions of
`netsharp.cntk`, and actions/ train, test and write.
"""

from netsharp.brainscript.actions.action import Epoch, Listener, Results
from netsharp.brainscript.commands import run

__all__ = ["Epoch", "Listener", "Results", "run"]
