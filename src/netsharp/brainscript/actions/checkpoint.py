"""What an interrupted training resumes from."""

from pathlib import Path
from time import monotonic

import netsharp.cntk as C
from netsharp.brainscript.actions.listener import Listener
from netsharp.brainscript.network import Network
from netsharp.cntk import files
from netsharp.cntk.learners.learner import moments_of
from netsharp.errors import NetsharpError
from netsharp.model.graph_file import checking
from netsharp.model.schema import json_field
from netsharp.training.resumption import SECONDS_WORTH_KEEPING

SECONDS_BETWEEN = 10


class Checkpoint:
    def __init__(self, model: Path, network: Network, learners: list[C.Learner]) -> None:
        self._path, self._recipe = model.with_name(f"{model.name}.resume"), network.recipe
        self._whole = C.combine(list(dict.fromkeys(network.nodes.values())))
        self._moments = moments_of(learners)
        self._started = self._saved_at = monotonic()

    def offer(self, epochs: int) -> None:
        """After each epoch."""
        if monotonic() - self._saved_at >= SECONDS_BETWEEN:
            facts = {"recipe": self._recipe, "epochs": epochs, "seconds": round(monotonic() - self._started)}
            files.save(self._whole, self._path, self._moments, facts)
            self._saved_at = monotonic()

    def restore(self, listener: Listener) -> int:
        """The epochs that were done, or 0 if there is no checkpoint of this very training."""
        if not self._path.exists():
            return 0
        try:
            whole, moments, facts = files.read(self._path)
            facts = facts or {}
            with checking(self._path):
                seconds = json_field(facts, "seconds", int, type(None)) or 0
            if facts.get("recipe") != self._recipe:
                other = f"{self._path} came from other settings or data"
                if seconds >= SECONDS_WORTH_KEEPING:
                    raise NetsharpError(
                        f"{other}, and holds {seconds / 60:,.1f} minutes of training; make them alike"
                    )
                listener.note(f"{other}, so training starts afresh")
                return 0
            self._started -= seconds
            with checking(self._path):
                epochs: int = json_field(facts, "epochs", int)
            saved, own = files.stored_in([whole, *moments]), files.stored_in([self._whole, *self._moments])
            files.copy_values(saved, own, self._path)
        except NetsharpError as error:
            error.add_note("to start afresh, pass makeMode=false")
            raise
        listener.note(f"resuming after epoch {epochs}; to start afresh, pass makeMode=false")
        return epochs

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
