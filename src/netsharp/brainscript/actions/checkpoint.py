"""What an interrupted training resumes from."""

from contextlib import suppress
from pathlib import Path
from time import monotonic

import netsharp.cntk as C
from netsharp.brainscript.network import Network
from netsharp.cntk import files
from netsharp.errors import NetsharpError

SECONDS_BETWEEN = 10


class Checkpoint:
    def __init__(self, model: Path, network: Network, learners: list[C.Learner]) -> None:
        self._path, self._recipe = model.with_name(f"{model.name}.resume"), network.recipe
        self._whole = C.combine(list(dict.fromkeys(network.nodes.values())))
        self._moments = [moment for learner in learners for moment in learner.moments.values()]
        self._saved_at = monotonic()

    def offer(self, epochs: int) -> None:
        """After each epoch."""
        if monotonic() - self._saved_at >= SECONDS_BETWEEN:
            files.save(self._whole, self._path, self._moments, {"recipe": self._recipe, "epochs": epochs})
            self._saved_at = monotonic()

    def restore(self) -> int:
        """The epochs that were done, or 0 if there is no sound checkpoint of this very training."""
        with suppress(NetsharpError):
            whole, moments, facts = files.read(self._path)
            if (
                facts
                and facts.get("recipe") == self._recipe
                and isinstance(epochs := facts.get("epochs"), int)
            ):
                saved, own = (
                    files.stored_in([whole, *moments]),
                    files.stored_in([self._whole, *self._moments]),
                )
                files.copy_values(saved, own, self._path)
                return epochs
        return 0

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
