"""The trained model that every interface hands back."""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import require_torch
from netsharp.data import Dataset, ReadOptions
from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.schema import NUMBER
from netsharp.errors import NetsharpError, Option, Place, warn
from netsharp.forking import cached_property
from netsharp.frontends.netsharp import without_weights
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.node import require, with_rows
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.model.arrays import is_ready
from netsharp.model.bounds import Bounds
from netsharp.model.decision import decision_arrays, with_decision
from netsharp.model.evaluation import Evaluation, evaluate_outputs
from netsharp.model.explanation import Explanation, PhotoExplanation, explain_photos, explain_table
from netsharp.model.export import export_model
from netsharp.model.far_values import FarValues, unfamiliar_notes
from netsharp.model.file import (
    ONLY_FOR_TRAINING,
    check_interface,
    first_bytes,
    read_model_file,
    write_model_file,
)
from netsharp.model.indices import bad_index_count
from netsharp.model.inspection import Inspectable
from netsharp.model.labels import describe_labels, known_class_numbers, regression_targets
from netsharp.model.predictor import (
    BOUNDS,
    DOUBTFUL,
    PREDICTION,
    PROBABILITIES,
    TRAINING_ROWS,
    Predictor,
    is_row_wise,
    numbers_among,
)
from netsharp.model.reasons import Reasoner, Reasons, require_explainable
from netsharp.model.schema import Schema
from netsharp.model.script_file import NAMING_CLASSES, read_script_file
from netsharp.model.sequences import (
    check_lengths,
    extended,
    flattened,
    graphs_up_to_limit,
    on_padding,
    output_specs,
    predictor_for,
    with_fixed_size,
)
from netsharp.model.sources import dataset_for, read_for
from netsharp.model.tensors import ready_tensors
from netsharp.options import CPU, OPTIONS, Metric
from netsharp.wording import LONGEST_LIST, quoted, show_some

if TYPE_CHECKING:
    import torch

_SCRIPT_SUFFIX = ".nn"
_SCRIPT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?://|/\*|(?:[cC]onst|input|hidden|output)[\s{])")
_SNIFFED_BYTES = 256
_NO_SUCH_CLASS = "the model's graph names a class that it doesn't have; train it again"


@dataclass(frozen=True, eq=False, repr=False)
class Model(Inspectable):
    """A schema, a graph and its weights. It takes raw data, since any scaling is part of the graph.

    For a table, X is an array, a list of rows, a pandas or Polars frame, or a Dataset. Where both the
    training data and X name their columns, they are matched by name and extra ones are ignored.
    For a model of tensors, X is an array, or a tuple or dict with an array for each input. An input with
    steps may also be a list of rows of different lengths.

    X may also be a path, which is read as the commands read it. The keywords `ignore`, `separator`,
    `header`, `decimal`, `date_order`, `sheet` and `encoding` then say how, and so does `label` in `evaluate`.
    """

    schema: Schema
    predictor: Predictor
    source: str | None = None
    """The Net# script of its network."""
    bounds: Bounds | None = None

    @staticmethod
    def from_graph(
        outputs: Mapping[str, Node],
        arrays: Mapping[str, Array],
        inputs: Sequence[TensorSpec] = (),
        threads: int | None = None,
        device: str = CPU,
    ) -> "Model":
        """Make a model with no task, which gives the named outputs as they are.

        `inputs` sets the order of the graph's inputs, and may add some that the graph ignores.
        """
        roots = _for_answers(outputs)
        inputs = inputs or [TensorSpec.of(name, leaf) for name, leaf in Program(roots).inputs.items()]
        specs = tuple(TensorSpec.of(name, root) for name, root in roots.items())
        schema = Schema(None, 0, inputs=tuple(inputs), outputs=specs)
        check_interface(roots, schema)
        return Model(schema, Predictor(roots, arrays, threads, device))

    @staticmethod
    def from_graphs(
        outputs_at: Callable[[int], Mapping[str, Node]],
        arrays: Mapping[str, Array],
        inputs: Sequence[TensorSpec],
        longest: int,
        steps: Mapping[str, Container[int]] | None = None,
        threads: int | None = None,
        device: str = CPU,
    ) -> "Model":
        """Make a model with no task, for rows of any length up to a limit well above the `longest`.

        `outputs_at` builds the graph of a size, in which no padding may change an answer, and may add to
        `arrays`. With each output that has steps, it gives the rows' lengths under its `lengths_name`.
        An output's steps are along the axes that change with the size, and any that `steps` lists for it.
        """
        graphs = graphs_up_to_limit(lambda size: _for_answers(outputs_at(size)), longest)
        specs = output_specs(list(graphs.values()), steps or {})
        graphs = {size: {y.name: outputs[y.name] for y in specs} for size, outputs in graphs.items()}
        schema = Schema(
            None, 0, inputs=tuple(inputs), outputs=specs, padded_sizes=tuple(graphs), longest=longest
        )
        check_interface(roots := flattened(graphs), schema)
        return Model(schema, predictor_for(schema, roots, arrays, threads, device))

    def __post_init__(self) -> None:
        if self.schema.bounds is not None:
            self.predictor.watch(self.schema.bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.schema, self.predictor, self.source, self.bounds)

    def __repr__(self) -> str:
        schema = self.schema
        numbers = "a number" if schema.target_count == 1 else f"{schema.target_count:,} numbers"
        answer = f"{len(schema.classes):,} classes" if schema.classes else numbers
        return f"<netsharp model: {schema.input_summary} to {', '.join(map(str, schema.outputs)) or answer}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """Facts that the user needs in order to read the answers rightly."""
        origin, advice = self._naming_classes
        unnamed = f"{origin} names no classes, so they are numbered from 0; to name them, {advice}"
        are_shares = (self.schema.label_column or NUMBER).is_percentage
        sizes = [f"{prod(x.shape):,} for {quoted(x.name)}" for x in self.schema.inputs]
        shown = ", ".join(sizes[:LONGEST_LIST]) + ", ..." * (len(sizes) > LONGEST_LIST)
        in_turn = f"a row holds the values of each input in turn: {shown}"
        return (
            *[in_turn] * (len(sizes) > 1 and self.schema.is_imported),
            *[unnamed] * self.schema.classes_assumed,
            *["the predictions are shares: 0.12 is 12%"] * are_shares,
        )

    @property
    def _naming_classes(self) -> tuple[str, str]:
        if self.schema.inputs or not self.source:  # then it is no script
            return "the model", "use `netsharp import OLD --labels NAMES`"
        return "the script", NAMING_CLASSES

    def run(self, inputs: Any, **reading: Any) -> dict[str, Any]:
        """Compute every output, by name, from a dict of named inputs or from whatever `predict` takes.

        A table is the one input `features`. A model with a task gives `prediction`, and a classifier
        also `probabilities` or `scores`. One of photos may give `unfamiliar`.
        An output with steps is a list, with an array for each row.
        """
        schema = self.schema
        if schema.outputs and not reading and (tensors := ready_tensors(inputs, schema.inputs)):
            outputs = self.predictor.run(tensors)
            if DOUBTFUL not in outputs or 1 not in outputs.pop(DOUBTFUL).tobytes():
                return outputs
        if type(inputs) is dict and not schema.inputs and list(inputs) == [FEATURES]:
            inputs = inputs[FEATURES]
        if not schema.task:
            outputs = self._outputs(inputs, reading)
            return {
                y.name: list(outputs[y.name]) if y.lengths else outputs[y.name] for y in schema.given_outputs
            }
        predictions, per_class = self._answers(outputs := self._outputs(inputs, reading))
        more = (
            {name: outputs[name] for name in schema.bound_names}
            if per_class is None
            else {schema.per_class: per_class}
        )
        return {PREDICTION: predictions, **more, **{y.name: outputs[y.name] for y in schema.alarms}}

    def predict(self, X: Any, **reading: Any) -> Any:
        """For each row, its class as the training data spelled it, or its number.

        A model with no task gives its output, or a dict of them if it has several.
        """
        if self.schema.task:
            return self._answers(self._outputs(X, reading))[0]
        outputs = self.run(X, **reading)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    def predict_proba(self, X: Any, **reading: Any) -> Array:
        """Each row's probability of each class, as [rows, classes] in the order of `schema.classes`."""
        if not self.schema.task:
            raise _no_task("probabilities")
        if self.schema.task == "regress":
            raise NetsharpError("this model predicts a number, so it has no probabilities; use predict")
        if self.schema.has_scores:
            is_imported = bool(self.schema.inputs)
            advice = "`netsharp import OLD --softmax`" if is_imported else "fit it with probability=True"
            raise NetsharpError(f"this model gives scores, not probabilities; use `answers`, or {advice}")
        return self._outputs(X, reading)[PROBABILITIES]

    def answers(self, X: Any, **reading: Any) -> tuple[Array, Array | None]:
        """The predictions and a classifier's probabilities or scores, computed together."""
        if not self.schema.task:
            raise _no_task("predictions of classes or numbers")
        return self._answers(self._outputs(X, reading))

    def _answers(self, outputs: dict[str, Array]) -> tuple[Array, Array | None]:
        if self.schema.task == "regress":
            return outputs[PREDICTION], None
        try:
            return self._classes.take(outputs[PREDICTION]), outputs[self.schema.per_class]
        except IndexError:
            raise NetsharpError(_NO_SUCH_CLASS) from None

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> Evaluation:
        """Score the predictions for X against y.

        y may also name a column of X. Without y, a table's labels are in the column that training used.
        """
        if not self.schema.task:
            raise _no_task("scores")
        dataset = self.dataset(X, y, labelled=True, **reading)
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to evaluate")
        if self.schema.task == "regress":
            truth = regression_targets(dataset, self.schema.target_count)
            return evaluate_outputs(self._run(dataset, X), truth, self.schema)

        classes = self.schema.classes
        truth, unknown = known_class_numbers(dataset, classes)
        if unknown and self.schema.classes_assumed:  # labels from 1 would otherwise all be scored one off
            origin, advice = self._naming_classes
            raise NetsharpError(
                f"{describe_labels(dataset)}: {origin} names no classes, so the labels must be 0 to "
                f"{len(classes) - 1}, but they include {show_some(list(unknown))}; {advice}"
            )
        outputs = self._run(dataset, X)
        if outputs[PREDICTION].view(np.uint32).max() >= len(classes):
            raise NetsharpError(_NO_SUCH_CLASS)
        return evaluate_outputs(outputs, truth, self.schema, None, unknown)

    def explain(
        self, X: Any, y: Any = None, metric: Metric | None = None, **reading: Any
    ) -> Explanation | PhotoExplanation:
        """Rank a table's columns by what the score loses without each. X and y are as for `evaluate`.

        For photos, which need no labels, find where the model looks in up to 12 of them.
        """
        require_explainable(schema := self.schema)
        OPTIONS["metric"].check(metric)
        dataset = self.dataset(X, y, labelled=not schema.image, **reading)
        if schema.image and metric:
            raise NetsharpError(Option("metric"), " is for the columns of a table; leave it out")
        if schema.image and dataset.rows:
            return explain_photos(schema, self.predictor, dataset)
        truth = self.evaluate(dataset).truth
        return explain_table(schema, self.predictor, dataset, np.arange(dataset.rows), truth, metric)

    def reasons(self, X: Any, **reading: Any) -> Reasons:
        """What each column, or each ninth of a photo, adds to each row's answer, as Shapley values."""
        require_explainable(self.schema)
        dataset = self.dataset(X, **reading)
        self._run(dataset, X)  # refuses what `predict` refuses
        return self.reasoner(dataset).reasons(dataset)

    def reasoner(self, rows: Dataset | None = None) -> Reasoner:
        """A model that keeps no typical rows takes them from these."""
        return (
            Reasoner(self.schema, self.predictor, rows) if self.schema.background is None else self._reasoner
        )

    @cached_property
    def _reasoner(self) -> Reasoner:
        return Reasoner(self.schema, self.predictor)

    def with_threshold(self, threshold: float) -> "Model":
        """The same model of two classes, which answers with the positive one from this probability."""
        OPTIONS["threshold"].require(threshold)
        schema = self.schema
        if len(schema.classes) != 2 or schema.has_scores:
            raise NetsharpError("a threshold is for a model that gives the probabilities of two classes")
        return self.deciding_by(replace(schema, threshold=float(threshold), positive=schema.positive_or_last))

    def deciding_by(self, schema: Schema) -> "Model":
        """The model under a schema that differs at most in how it decides, and in its summaries."""
        predictor, arrays = self.predictor, decision_arrays(schema)
        if arrays:
            predictor = extended(
                schema, predictor, lambda x: with_decision(x.program.outputs, schema), arrays
            )
        return Model(schema, predictor, self.source)

    def with_interval(self, level: float) -> "Model":
        """The same model of numbers, which also gives `lower` and `upper`, from `run` and in its exports.

        That share of the true values lies between them, on rows like those that it was trained on.
        """
        bounds, schema = self.bounds_at(level), replace(self.schema, interval=float(level))
        return Model(
            schema, extended(schema, self.predictor, bounds.joined_to, bounds.arrays), self.source, bounds
        )

    def bounds_at(self, level: float) -> Bounds:
        OPTIONS["interval"].require(level)
        if self.schema.task != "regress":
            raise NetsharpError(Option("interval"), " is for a model that predicts a number; leave it out")
        if not self.bounds:
            raise NetsharpError(
                "this model has no intervals, which take 10 or more held-out rows, of 5 or more groups; "
                "train it with `netsharp train` or `ns.train`, and let that validate, or give it folds"
            )
        return replace(self.bounds, arrays=self.bounds.arrays_at(level))

    def predict_interval(self, X: Any, level: float = 0.9, **reading: Any) -> tuple[Array, Array]:
        """Each row's lower and upper bound. See `with_interval`."""
        outputs = self.at_level(level).run(X, **reading)
        return outputs[BOUNDS[0]], outputs[BOUNDS[1]]

    @cached_property
    def at_level(self) -> Callable[[float], "Model"]:
        """Does as `with_interval`, and keeps the latest few with their code."""
        return lru_cache(4)(partial(Model.with_interval, replace(self)))

    def for_scoring(self) -> "Model":
        """The model that `evaluate` scores. That of an ONNX file finds its task here."""
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. If that fails or is interrupted, a file already there stays whole."""
        script = self.source and without_weights(self.source)
        write_model_file(Path(path), self.schema, self.predictor, script, self.bounds)
        self._disclose(path)

    def export(
        self, path: str | os.PathLike[str], target: str | None = None, max_length: int | None = None
    ) -> tuple[str, ...]:
        """Write the model in the form that the name's suffix stands for, as safely as `save` does.

        `.onnx`, `.nn` (Net# with its weights), or machine code for `target`: `.o`, `.so`, `.dll`, `.dylib`
        or `.wasm`. Each takes raw inputs and predicts the same. Gives lines that say what was written.

        Rows that differ in length come padded to `max_length` steps, by default the most in training.
        """
        schema, predictor = with_fixed_size(self.schema, self.predictor, max_length)
        lines = export_model(Path(path), schema, predictor, self.source, target)
        lines += on_padding(self.schema, schema)
        self._disclose(path)
        return lines

    def to_torch(self) -> "torch.nn.Module":
        """Convert to an ordinary PyTorch module, with copies of the weights.

        It takes a table as float32 [rows, features], as `dataset` gives them, or else the named inputs in
        order. It returns the probabilities, scores or numbers; with no task, what `predict` gives.
        """
        require_torch("to_torch")
        if self.schema.text_positions:
            raise NetsharpError("a model of text cannot become a PyTorch module; export it, or serve it")
        if self.schema.padded_sizes:
            return Model(*with_fixed_size(self.schema, self.predictor, None)).to_torch()
        from netsharp.backends.pytorch.lowering import as_module

        outputs, inputs = self.predictor.program.outputs, {x.name: x.node() for x in self.schema.graph_inputs}
        names = [y.name for y in self.schema.outputs] or [numbers_among(outputs)]
        chosen = {name: outputs[name] for name in names} if len(names) > 1 else outputs[names[0]]
        refusals = (
            {} if (count := self._bad_indices) is None else {"an index is outside its table": count > 0}
        )
        return as_module(chosen, self.predictor.arrays, inputs, refusals)

    def _disclose(self, path: str | os.PathLike[str]) -> None:
        if TRAINING_ROWS in self.predictor.arrays:
            warn(
                f"{os.fspath(path)} contains rows of the training data, which this kind of model predicts "
                "from; share it only with those who may see them"
            )

    @cached_property
    def _bad_indices(self) -> Node | None:
        return bad_index_count(self.predictor.program.roots)

    @cached_property
    def _classes(self) -> Array:
        return np.array(self.schema.classes)

    def read(
        self, path: Path, wanted: ReadOptions, progress: Callable[[int, int], None] | None = None
    ) -> Dataset:
        """Read a whole file, or a folder of photos, as the model's inputs. The caller shows its notes."""
        return read_for(self.schema, path, wanted, self.predictor.threads, progress)

    def dataset(self, X: Any, y: Any = None, *, labelled: bool = False, **reading: Any) -> Dataset:
        """Convert X to the model's inputs. With `labelled` and no y, a file or a folder gives the labels."""
        dataset = dataset_for(self.schema, X, y, labelled, self.predictor.threads, reading)
        if dataset.notes and not isinstance(X, Dataset):
            for note in dataset.notes:
                warn(note)
        return dataset

    def _outputs(self, X: Any, reading: Mapping[str, Any]) -> dict[str, Array]:
        if is_ready(X, self.schema) and len(X) and not reading:
            outputs = self.predictor.run(X)
            if 1 in outputs[DOUBTFUL].tobytes():  # several times quicker than `any` on a few rows
                self._look_into(outputs, self.dataset(X), X)
            return outputs
        if self.schema.takes_tensors and not reading and (tensors := ready_tensors(X, self.schema.inputs)):
            outputs = self.predictor.run(tensors)
            if DOUBTFUL not in outputs or 1 not in outputs[DOUBTFUL].tobytes():
                return outputs
        outputs = self._run(self.dataset(X, **reading), X)
        for note in () if isinstance(X, Dataset) else unfamiliar_notes(self.schema, outputs):
            warn(note)
        return outputs

    def _run(self, dataset: Dataset, X: Any) -> dict[str, Array]:
        if not dataset.rows:
            empty = self.predictor.program.outputs
            return {name: np.zeros(with_rows(y.shape, 0), y.dtype) for name, y in empty.items()}
        if self.schema.padded_sizes:
            check_lengths(self.schema, dataset.inputs, dataset.origin)
        outputs = self.predictor.run(dataset.inputs)
        if DOUBTFUL in outputs and 1 in outputs[DOUBTFUL].tobytes():
            self._look_into(outputs, dataset, X)
        return outputs

    def _look_into(self, outputs: dict[str, Array], dataset: Dataset, X: Any) -> None:
        """Find out why some row is DOUBTFUL. A caller that passes a Dataset reports far values itself."""
        if self._bad_indices is not None:
            self.predictor.check_indices(dataset, np.flatnonzero(outputs[DOUBTFUL]))
        if self.schema.task:
            require_finite_answers(outputs, dataset)
        if not isinstance(X, Dataset):
            for note in FarValues(self.schema).add(dataset.features).notes:
                warn(note)


def _for_answers(outputs: Mapping[str, Node]) -> dict[str, Node]:
    """The outputs as in prediction, if each row has an answer of its own."""
    roots = dict(zip(outputs, g.for_prediction(list(outputs.values())), strict=True))
    for name, root in roots.items():
        is_free = name != DOUBTFUL and not name.startswith(ONLY_FOR_TRAINING)
        require(is_free, f"netsharp itself uses the name {quoted(name)}; give that output another")
        has_rows = root.shape[:1] == (BATCH,)
        require(has_rows, f"a model answers each row, but the output {quoted(name)} has no axis of rows")
    program = Program(roots)
    is_alone = is_row_wise(program) and ROW_NUMBERS not in program.inputs and SEED not in program.state
    require(is_alone, "the network draws random numbers or mixes rows, so a row has no one answer")
    return roots


def _no_task(wanted: str) -> NetsharpError:
    return NetsharpError(f"this model has no task, so it has no {wanted}; `run` gives its outputs")


def require_finite_answers(outputs: dict[str, Array], dataset: Dataset) -> None:
    finite = np.isfinite(outputs[numbers_among(outputs)])
    if not finite.all():
        fault = "the model's answer overflowed; look for a value far outside the range of the training data"
        raise NetsharpError(Place(dataset.origin, row=int(np.argwhere(~finite)[0, 0])), ": ", fault)


def _is_script(path: Path) -> bool:
    """Whether a file is Net# text. A model file starts with a length in 8 bytes, and text has no zero."""
    start = first_bytes(path, _SNIFFED_BYTES)
    if b"\0" in start[:8] or not path.is_file():
        return False
    return path.suffix.lower() == _SCRIPT_SUFFIX or bool(_SCRIPT_START.match(start))


def load(path: Path) -> Model:
    """Open a model file, or a Net# script with all its weights."""
    read = read_script_file if _is_script(path) else read_model_file
    return Model(*read(path))
