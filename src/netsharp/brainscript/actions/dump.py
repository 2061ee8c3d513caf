"""The `dumpNode` action."""

from collections.abc import Iterator
from pathlib import Path

import netsharp.cntk as C
from netsharp.brainscript.actions.action import Action, Session
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.language.values import show_shape
from netsharp.brainscript.network import Network
from netsharp.cntk import Variable
from netsharp.cntk.variables import Stored, walk
from netsharp.files import write_whole

_ALL = "__AllNodes__"


class Dump(Action):
    """Writes a model's nodes and weights as text."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        super().__init__(name, block, session)
        block.refuse({"nodeNameRegex": ""}, "name one node in `nodeName`, or none for all")
        self._values = block.boolean("printValues", True)
        self._metadata = block.boolean("printMetadata", True)
        self._nodes_in(self.network(session.planned))
        target = block.find("outputFile")
        self._path = (
            target.path() if target else Path(f"{self.model.path()}.{block.text('nodeName', _ALL)}.txt")
        )
        session.outputs.append((self._path, target or self.model))

    def _nodes_in(self, network: Network) -> list[Variable]:
        chosen = self.block.find("nodeName")
        if chosen and chosen.text != _ALL:
            return list(network.chosen(chosen).values())
        return walk(network.nodes.values())

    def run(self) -> None:
        network = self.network({})
        everything = walk(network.nodes.values())
        is_own = set(network.nodes.values())
        names = {x: x.name if x in is_own else f"{x.name or 'node'}_{at}" for at, x in enumerate(everything)}
        lines = (line for x in self._nodes_in(network) for line in self._lines(x, names))
        write_whole(self._path, (f"{line}\n".encode(errors="replace") for line in lines))
        self.session.results.written.append(self._path)
        self.listener.say(f"{self.name}: wrote {self._path}")

    def _lines(self, x: Variable, names: dict[Variable, str]) -> Iterator[str]:
        if self._metadata:
            kind = x.op_name if isinstance(x, C.Function) else type(x).__name__
            operands = f" ({', '.join(names[y] for y in x.inputs)})" if x.inputs else ""
            yield f"{names[x]} = {kind}{operands} {show_shape(x.shape)}"
        if self._values and isinstance(x, Stored):  # as `initFromFilePath` reads them
            for row in x.current().reshape(-1, *x.shape[-1:] or (1,)).T:
                yield " ".join(f"{value:.9g}" for value in row.tolist())
