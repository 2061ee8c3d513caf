"""The actions that run a saved model on data: `test` (also called `eval`) and `write`."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from pathlib import Path

import numpy as np

import netsharp.cntk as C
from netsharp.brainscript.actions.action import Action, Session, checked_passes, widest_in
from netsharp.brainscript.actions.passes import inputs_from
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.limits import MAX_MINIBATCH_VALUES
from netsharp.brainscript.network import Network
from netsharp.brainscript.places import fail
from netsharp.brainscript.sgd import epoch_size_in, minibatch_place
from netsharp.cntk import Variable
from netsharp.cntk.io import MinibatchSource
from netsharp.data.formats.file import reading
from netsharp.files import write_whole
from netsharp.frontends.diagnostics import Code
from netsharp.graph import Array
from netsharp.wording import counted


class _Inference(Action):
    """An action that passes a reader's samples, in their order, through a saved model."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        super().__init__(name, block, session)
        sizes = block.find("minibatchSize")
        self.size = sizes.counts(1, MAX_MINIBATCH_VALUES)[0] if sizes else 2048
        self.samples = epoch_size_in(block)
        """The number of samples to take, or 0 for all."""
        self.data = self.reader()
        self.expected = self.nodes_in(self.network(session.planned))
        self.data.check(self.expected.values())

    def nodes_in(self, network: Network) -> dict[str, Variable]:
        """The nodes that the action needs, by name."""
        raise NotImplementedError

    def run(self) -> None:
        nodes = self.nodes_in(self.network({}))
        source = self.data.open(self.listener.note, in_order=True)
        self.run_on(nodes, source, self.samples or source.samples_per_sweep)

    def run_on(self, nodes: dict[str, Variable], source: MinibatchSource, samples: int) -> None:
        raise NotImplementedError


class Test(_Inference):
    """Reports the mean of each criterion and evaluation node."""

    def nodes_in(self, network: Network) -> dict[str, Variable]:
        """The criteria and the evaluation nodes. Unlike in CNTK, `evalNodeNames` keeps the criteria."""
        names = self.block.find("evalNodeNames")
        nodes = network.chosen(names) if names and names.text else network.among(network.evaluations)
        if not nodes and not network.criteria:
            message = "this model has no criterion or evaluation node"
            fail(Code.STRUCTURE, message, self.model.place, "name nodes in `evalNodeNames`")
        return network.among(network.criteria) | nodes

    def run_on(self, nodes: dict[str, Variable], source: MinibatchSource, samples: int) -> None:
        passes = checked_passes(nodes.values(), source, min(self.size, samples), minibatch_place(self.block))
        self.session.results.test = means = self.means(nodes, passes, samples)
        self.listener.tested(self.name, samples, means)


_VALUES_AT_ONCE = 1 << 22
_FRAGMENTS = {"prologue": "", "epilogue": "", "sequenceSeparator": "", "sequencePrologue": ""}
_FRAGMENTS |= {"sequenceEpilogue": "\n", "elementSeparator": " ", "sampleSeparator": "\n"}
_STANDARD_OUTPUT = Path("-")


class _Format:
    """The `format` block of a `write` action, which says how values become text."""

    def __init__(self, block: Block) -> None:
        kind, labels = block.own("type"), block.find("labelMappingFile")
        self.kind = kind.choice(["real", "category", "sparse"]) if kind else "real"
        self.labels: list[str] = []
        self.inputs = [labels.existing_path()] if labels and self.kind != "real" else []
        for path in self.inputs:
            with reading(path):
                self.labels = [
                    line.strip() for line in path.read_text("utf-8-sig", "replace").strip().splitlines()
                ]
        self._fragments = {key: block.text(key, default) for key, default in _FRAGMENTS.items()}
        precision = block.find("precisionFormat")
        if precision and not re.fullmatch(r"[0-9]{0,2}(\.[0-9]{1,2})?", precision.text):
            precision.refuse_value('a width and decimals, such as ".4"', precision.text)
        self._number = f"%{precision.text if precision else ''}f"
        self._is_by_step = block.boolean("transpose", True)
        self.place = block.place

    def fragment(self, key: str, name: str) -> str:
        text = self._fragments[key].replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
        return text.replace("\\s", " ").replace("%s", name)

    def lines(self, name: str, sequences: Sequence[Array], first: int) -> str:
        """The text for some sequences of flat samples. The first sequence has the number `first`."""
        keys = (
            "sequenceSeparator",
            "sequencePrologue",
            "sequenceEpilogue",
            "elementSeparator",
            "sampleSeparator",
        )
        between, before, after, gap, step = (self.fragment(key, name) for key in keys)
        if self._is_by_step:
            texts = iter(self._texts(np.concatenate(sequences), gap))
            bodies = [step.join(islice(texts, len(steps))) for steps in sequences]
        elif self.kind == "real":  # a line for each of a sample's values
            bodies = [step.join(self._texts(steps.T, gap)) for steps in sequences]
        else:
            bodies = [gap.join(self._texts(steps, gap)) for steps in sequences]
        return "".join(
            between * (at > 0) + before.replace("%d", str(at)) + text + after.replace("%d", str(at))
            for at, text in enumerate(bodies, first)
        )

    def _texts(self, values: Array, gap: str) -> list[str]:
        if self.kind == "real":
            pattern = gap.replace("%", "%%").join([self._number] * values.shape[1])
            return [pattern % tuple(row) for row in values.tolist()]
        names = self.labels or range(values.shape[1])
        if self.kind == "category":
            return [str(names[at]) for at in values.argmax(1).tolist()]
        return [
            gap.join(f"{names[at]}:{self._number % row[at]}" for at in np.flatnonzero(row)) for row in values
        ]


class Write(_Inference):
    """Writes a text file for each output node, with a line for each sample."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        block.refuse({"writer": None}, "write text with `outputPath`")
        block.refuse({"nodeUnitTest": "false"})
        super().__init__(name, block, session)
        target, layout = block.require("outputPath", '"out.txt"'), block.find("format")
        self._base = target.path()
        self._format = _Format(layout.block if layout else Block("", block.place, [], block.files))
        if layout:
            layout.block.finish()
        session.inputs += self._format.inputs
        for key, x in self.expected.items():
            if (count := len(self._format.labels)) not in (0, prod(x.shape)):
                message = f"`{key}` has {prod(x.shape):,} values, but the mapping has {count:,} labels"
                fail(Code.DATA_MISMATCH, message, self._format.place)
            session.outputs += [(self._path(key), target)] * (self._base != _STANDARD_OUTPUT)

    def _path(self, node: str) -> Path:
        """The file for a node. Its name may come from a model file, and must not lead to another folder."""
        return Path(f"{self._base}." + re.sub(r"[/\\\0]", "_", node))

    def nodes_in(self, network: Network) -> dict[str, Variable]:
        names = self.block.find("outputNodeNames")
        nodes = network.chosen(names) if names and names.text else network.among(network.outputs)
        place, help = (names or self.model).place, "name others in `outputNodeNames`"
        if not nodes:
            fail(Code.STRUCTURE, "this model has no output node", place, help)
        if whole := next((name for name, x in nodes.items() if not x.has_batch_axis), None):
            message = f"`{whole}` has no value for each sample, so it cannot be written"
            fail(Code.STRUCTURE, message, place, help)
        return nodes

    def run_on(self, nodes: dict[str, Variable], source: MinibatchSource, samples: int) -> None:
        for name, x in nodes.items():
            pieces = (text.encode(errors="replace") for text in self._pieces(name, x, source, samples))
            if self._base == _STANDARD_OUTPUT:
                sys.stdout.flush()
                sys.stdout.buffer.writelines(pieces)
                sys.stdout.buffer.flush()
                continue
            write_whole(self._path(name), pieces)
            self.session.results.written.append(self._path(name))
            self.listener.say(f"{self.name}: wrote {counted(samples, 'sample')} to {self._path(name)}")

    def _pieces(self, name: str, x: Variable, source: MinibatchSource, samples: int) -> Iterator[str]:
        function, size = C.combine([x]), 1 + _VALUES_AT_ONCE // widest_in([x])
        streams = {y: source[y.name] for y in function.arguments}
        source.position = 0
        yield self._format.fragment("prologue", name)
        first = 0
        while source.position < samples:
            minibatch = source.next_minibatch(min(size, samples - source.position), streams)
            values, data = function.eval(inputs_from(minibatch)), next(iter(minibatch.values()))
            if data.lengths is not None and len(values) > len(data):  # the steps were its rows
                values = np.split(values, data.lengths.cumsum()[:-1])
            sequences = [np.reshape(steps, (-1, prod(x.shape))) for steps in values]
            yield self._format.lines(name, sequences, first)
            first += len(sequences)
        yield self._format.fragment("epilogue", name)
