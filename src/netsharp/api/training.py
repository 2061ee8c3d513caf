"""`ns.train` and `ns.compare`. The commands of those names run the same code, with a listener that prints."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from netsharp.api.evaluation import scored
from netsharp.api.interface import Listener, located, takes_options
from netsharp.api.outputs import checked_extra, checked_model_output, refuse_photo_name, refuse_shared_name
from netsharp.api.results import ComparisonResult, Result, skipping_notes
from netsharp.api.sources import network_for, read_held_out, read_training_data
from netsharp.backends.devices import check_device
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import Message, NetsharpError, Option
from netsharp.learners import catalogue
from netsharp.learners.auto.fit import train_auto
from netsharp.learners.comparison import Comparison, Entry, Skipped, ranked
from netsharp.learners.finishing import finished
from netsharp.learners.fit import ClassicResult, train_classic
from netsharp.learners.text import NO_ENCODER, TextStage
from netsharp.model import Model
from netsharp.model.labels import known_class_numbers, regression_targets
from netsharp.options import (
    COMPARE_HELP,
    COMPARE_OPTIONS,
    CPU,
    LEARNERS,
    LOSSES,
    OF_DECISIONS,
    OPTIONS,
    TRAIN_OPTIONS,
    FilePath,
    Reading,
    Request,
    Settings,
    given,
    picked,
)
from netsharp.ranks import ALONE
from netsharp.training import DivergenceError, Observer, Outcome, Outline, Plan, TrainingResult
from netsharp.training import train as train_network
from netsharp.training.checkpoint import resumed_schema
from netsharp.training.checkpointer import HeldSignals
from netsharp.training.designers import Net
from netsharp.training.distributed import with_ranks
from netsharp.training.problem.folds import with_default_folds
from netsharp.views.notebook import show_models_as_diagrams
from netsharp.views.progress import EventLog, Observers

_WITH_NETWORKS = ("auto", "neural")
_NOT_CONVERGED = Message(
    "the solver did not converge, so a better model may exist; a lower ", Option("C"), " makes that easier"
)


@takes_options(TRAIN_OPTIONS)
def train(data: Any, y: Any = None, **options: Any) -> Result:
    """Train a model as `netsharp train` does, and return it with its scores.

    `data` is a table's file, a folder or zip of photos, or a frame; `label` names the column to predict.
    It may also be X, with the labels in `y`. `test` and `validation` take the same, or a pair (X, y).
    Nothing is written unless an option names a file. The result's notes are also issued as warnings.
    Under torchrun, all ranks train one network, and only the first writes files and scores `test`.
    """
    own = with_ranks(Settings(device=options.get("device", CPU), threads=options.get("threads")))
    if own.ranks.count > 1:
        options |= {"ranks": own.ranks, "device": own.device, "threads": own.threads}
    return run_training(data, y, options, Listener())


@takes_options(COMPARE_OPTIONS, COMPARE_HELP)
def compare(data: Any, y: Any = None, **options: Any) -> ComparisonResult:
    """Train every learner on one split as `netsharp compare` does, and rank them.

    It takes data in the forms that `train` takes.
    """
    return run_comparison(data, y, options, Listener())


def checkpoint_beside(model: FilePath) -> Path:
    return Path(f"{os.fspath(model)}.checkpoint")


def run_training(data: Any, y: Any, options: Mapping[str, Any], listener: Listener) -> Result:
    """Do the work of `train`. Of several ranks, only the first writes files and scores the test data."""
    options = {**options, "learner": _learner_for(options)}
    request = picked(Request, options)
    if request.learner in _WITH_NETWORKS and request.output and not options.get("checkpoint"):
        options = {**options, "checkpoint": checkpoint_beside(request.output)}
    work = _Work(data, options, listener)
    settings, is_first = work.settings, work.settings.ranks.is_first
    check_device(settings.device)
    if request.learner != "neural" and settings.ranks.count > 1:
        raise NetsharpError(
            "only networks train on several ranks; run ",
            Option("learner", request.learner),
            " without torchrun",
        )
    report, log = work.extra_file("report"), work.extra_file("log")
    work.refuse_other_splits("validation", "validate")
    work.refuse_unscored_choices()
    if work.reading.split_by and not (settings.held_out or settings.folds):
        fraction = Option("validation_fraction")
        raise NetsharpError(Option("split_by"), " chooses validation rows; set ", fraction, " above 0")
    net = network_for(request.net)
    training = work.read_training_data(y)
    validation, test = (work.read_held_out(option, training) for option in ("validation", "test"))
    stage = work.text_stage(training)

    with ExitStack() as stack:
        observers = [stack.enter_context(listener.training(training)), _PlanCheck(test, listener)]
        if log:
            # Ranks resume unasked, and a run that should have been asked to is about to be refused.
            goes_on = settings.resume or (settings.checkpoint and Path(settings.checkpoint).exists())
            observers.append(
                EventLog(stack.enter_context(log.open("a" if goes_on else "w", encoding="utf-8")))
            )
        outcome = work.fit(training, net, validation, Observers(observers), stage)
    work.notes += notes_of(outcome.plan)
    if not is_first:
        return Result(outcome, None, None, ())
    if (
        settings.metric in OF_DECISIONS
        and outcome.model.schema.positive is not None
        and not outcome.model.schema.threshold
    ):
        work.note(
            ["too few rows were held out to choose a threshold, so the model answers with the likelier class"]
        )
    if isinstance(outcome, ClassicResult) and not outcome.fitted.converged:
        work.note([_NOT_CONVERGED])
    if isinstance(outcome, ClassicResult) or outcome.members or stage:
        work.save(outcome.model, "")
    elif work.target:
        which = f", with the weights of epoch {outcome.best_epoch}" if outcome.history else ""
        listener.wrote(f"Saved {request.output}{which}")

    result = work.tested(outcome, test)
    if report:
        result.report(report, Path(request.output).name if request.output else None, listener.wording)
        listener.wrote(f"Wrote {report}, which shows some rows of the data")
    return result


def run_comparison(data: Any, y: Any, options: Mapping[str, Any], listener: Listener) -> ComparisonResult:
    """Do the work of `compare`."""
    work = _Work(data, options, listener)
    work.refuse_other_splits("test", "score")
    training = work.read_training_data(y)
    test = work.read_held_out("test", training)
    stage, request = work.text_stage(training), work.request
    held_out = stage.scored(test) if stage and isinstance(test, Dataset) else test
    comparison = Comparison(stage.rows if stage else training, held_out, work.settings)
    listener.comparing(training, test, comparison.outline)
    work.note(comparison.outline.notes)

    learners = catalogue(request.k, request.C)
    tried = list(comparison.entries(learners, request.max_seconds, lambda x: listener.busy(f"Training {x}")))
    trained = [x for x in tried if isinstance(x, Entry)]
    skipped = {x.name: x.reason for x in tried if isinstance(x, Skipped)}
    if not trained:
        error = NetsharpError(f"no learner could be trained on {training.origin}")
        for note in skipping_notes(skipped):
            error.add_note(note)
        raise error
    trained = [replace(x, model=stage.model(x.model)) for x in trained] if stage else trained
    ranking = ranked(trained, trained[0].scores.metric)
    listener.noted(skipping_notes(skipped))
    work.note(Message(f"{entry.name}: ", _NOT_CONVERGED) for entry in ranking if not entry.converged)
    work.note(ranking[0].scores.notes)
    work.save(ranking[0].model, f", the {ranking[0].name} model")
    return ComparisonResult(comparison.outline.task, tuple(ranking), skipped, tuple(work.notes))


class _Work:
    """The options, files and notes of one call of `train` or `compare`."""

    def __init__(self, data: Any, options: Mapping[str, Any], listener: Listener) -> None:
        self._data, self._listener = data, listener
        self.request, self.reading = picked(Request, options), picked(Reading, options)
        self.settings = picked(Settings, options)
        self.notes: list[str] = []
        self._inputs = data, self.request.net, self.request.validation, self.request.test
        self._output = Path(self.request.output) if self.request.output else None
        self.target = self._output
        """The file behind the output, if that is a link."""
        if self._output and self.settings.ranks.is_first:
            self.target = checked_model_output(self._output, self._inputs)
            refuse_shared_name(self._output, Option("output"), [self.settings.checkpoint])
        # A network of the user's, or a run that may be resumed, takes only the text that is asked for.
        self._finds_text = bool(self.request.text_model) or not (
            any(x.learners == ("neural",) for x in given(options) if x.name != "checkpoint")
            or self.settings.ranks.count > 1
        )
        show_models_as_diagrams()

    def extra_file(self, option: str) -> Path | None:
        path = getattr(self.request, option) if self.settings.ranks.is_first else None
        return (
            checked_extra(option, path, [*self._inputs, self._output, self.settings.checkpoint])
            if path
            else None
        )

    def refuse_other_splits(self, option: str, purpose: str) -> None:
        """Where an option gives the held-out rows, refuse those that would choose them."""
        settings = self.settings
        others = {
            "split_by": self.reading.split_by,
            "validation_fraction": settings.validation_fraction,
            "folds": settings.folds,
        }
        for other in (name for name in others if others[name] is not None):
            if getattr(self.request, option) is not None:
                raise NetsharpError(
                    Option(option), f" gives the rows to {purpose} on, so ", Option(other), " doesn't apply"
                )
        if settings.folds and settings.validation_fraction is not None and self.request.learner != "neural":
            raise NetsharpError(
                Option("folds"), " scores every row, so ", Option("validation_fraction"), " doesn't apply"
            )

    def refuse_unscored_choices(self) -> None:
        settings, metric = self.settings, self.settings.metric
        is_validated = settings.held_out or settings.folds or self.request.validation is not None
        if metric in OF_DECISIONS and not (is_validated or settings.threshold):
            raise NetsharpError(
                Option("metric", metric),
                " chooses a threshold on held-out rows; set ",
                Option("validation_fraction"),
                " above 0, or give ",
                Option("threshold"),
            )
        # Each rank scores its own rows, and these metrics don't add up from parts.
        if settings.ranks.count > 1 and (settings.folds or metric not in (None, "accuracy", *LOSSES)):
            option = Option("folds") if settings.folds else Option("metric", metric)
            raise NetsharpError(option, " is not for several ranks; run without torchrun")

    def note(self, notes: Iterable[str], origin: str | None = None) -> None:
        self.notes += (notes := located(notes, origin))
        self._listener.noted(notes)

    def read_training_data(self, y: Any) -> Dataset | Photos:
        earlier = resumed_schema(self.settings.checkpoint, self.settings.resume)
        with self._listener.reading(self._data):
            data = read_training_data(
                self._data, y, self.reading, self.settings.task, earlier, self.request.net, self._finds_text
            )
        if str(self.request.text_model or NO_ENCODER).lower() != NO_ENCODER and not getattr(
            data, "texts", None
        ):
            raise NetsharpError(
                Option("text_model"),
                " is for a column of text, and none was found; name it with ",
                Option("text"),
            )
        if isinstance(data, Photos):
            refuse_photo_name(self._output)
        return self._without_notes(data)

    def read_held_out(self, option: str, training: Dataset | Photos) -> Dataset | Photos | None:
        if (source := getattr(self.request, option)) is None:
            return training.splits.get("test") if option == "test" and isinstance(training, Photos) else None
        with self._listener.reading(source):
            data = read_held_out(option, source, training, self.reading, self.settings.task)
        return self._without_notes(data)

    def text_stage(self, data: Dataset | Photos) -> TextStage | None:
        if isinstance(data, Photos) or not data.texts:
            return None
        if self.settings.resume or self.settings.ranks.count > 1:
            raise NetsharpError(
                "a table with text trains in one process, and keeps no checkpoint to resume from"
            )
        with self._listener.busy("Learning the text"):
            stage = TextStage(data, self.settings, self.request.text_model)
        self.note(stage.notes)
        return stage

    def fit(
        self,
        data: Dataset | Photos,
        net: Net,
        validation: Dataset | Photos | None,
        observer: Observer,
        stage: TextStage | None,
    ) -> ClassicResult | TrainingResult:
        try:
            if stage:
                outcome = stage.outcome(self._fit_scored(stage, net, validation, observer))
            else:
                outcome = self._fit(data, net, validation, observer, self.settings, self.target)
        except DivergenceError as error:
            if self.settings.ranks.is_first:
                error.model = stage.model(error.model) if stage and error.model else error.model
                self._rescue(error)
                self._delete_checkpoint()  # resuming would diverge again
            raise
        if not (self.target or isinstance(outcome, ClassicResult)):
            self._delete_checkpoint()
        return outcome

    def _fit_scored(
        self, stage: TextStage, net: Net, validation: Any, observer: Observer
    ) -> ClassicResult | TrainingResult:
        """What the learner makes is only a part of the model, so it saves nothing as it goes."""
        settings = replace(self.settings, checkpoint=None, checkpoint_seconds=None)
        validation = validation and stage.scored(validation)
        if self.request.learner == "auto":
            return stage.fit_auto(settings, observer, validation)
        return self._fit(stage.rows, net, validation, observer, settings, None)

    def _fit(
        self,
        data: Dataset | Photos,
        net: Net,
        validation: Dataset | Photos | None,
        observer: Observer,
        settings: Settings,
        target: Path | None,
    ) -> ClassicResult | TrainingResult:
        request = self.request
        settings = settings if validation or net is not None else with_default_folds(settings, data)
        if request.learner not in _WITH_NETWORKS:
            learners = catalogue(request.k, request.C)[request.learner]
            learners = learners if request.C is None else learners[:1]  # least squares has no C
            return finished(train_classic(data, learners, settings, observer, validation=validation))
        settings = replace(settings, save_to=target)
        if request.learner == "auto":
            return train_auto(data, settings, observer, validation=validation)
        return train_network(data, net, settings, observer, validation=validation, finish=finished)

    def save(self, model: Model, remark: str) -> None:
        if self.target:
            with HeldSignals(is_wanted=True):
                model.save(self.target)
                self._listener.wrote(f"Saved {self._output}{remark}")

    def tested(self, outcome: Outcome, test: Dataset | Photos | None) -> Result:
        model = outcome.model
        if isinstance(test, Photos):
            assert model.schema.image
            with self._listener.decoding() as progress:
                test = test.decoded(model.schema.image, model.predictor.threads, progress)
            self.note(test.notes, test.origin)
        scores = None
        if test:
            scores, notes = scored(model, test)
            self.note(notes, test.origin)
        return Result(outcome, scores, test, tuple(self.notes))

    def _without_notes(self, data: Dataset | Photos) -> Dataset | Photos:
        """Pass a table's notes on. Those on photos come later, with what decoding adds to them."""
        if isinstance(data, Photos):
            return data
        self.note(data.notes, data.origin)
        return replace(data, notes=())

    def _rescue(self, error: DivergenceError) -> None:
        """Save the last sound weights under a new name, since the output may hold a better model."""
        if error.model and self._output:
            names = (f"{self._output.stem}.diverged{f'-{n}' if n > 1 else ''}.netsharp" for n in count(1))
            path = next(path for path in map(self._output.with_name, names) if not os.path.lexists(path))
            error.model.save(path)
            error.add_note(f"saved {path}, with the weights from before that")

    def _delete_checkpoint(self) -> None:
        if self.settings.checkpoint:
            Path(self.settings.checkpoint).unlink(missing_ok=True)


def _learner_for(options: Mapping[str, Any]) -> str:
    """`auto` gives way to a network's options and to ranks. Others refuse options that aren't theirs."""
    learner = picked(Request, options).learner
    specs = given({name: options.get(name) for name, spec in OPTIONS.items() if spec.learners != LEARNERS})
    is_for_network = any("neural" in spec.learners and "auto" not in spec.learners for spec in specs)
    if learner == "auto" and (is_for_network or options.get("ranks", ALONE).count > 1):
        learner = "neural"
    for spec in (spec for spec in specs if learner not in spec.learners):
        if spec.learners == ("neural",):
            rest = " is for networks, not for ", Option("learner", learner), "; leave it out"
        else:
            rest = " is for ", Option("learner", *spec.learners), f", not {learner}"
        raise NetsharpError(Option(spec.name), *rest)
    return learner


def notes_of(plan: Outline) -> tuple[str, ...]:
    """A plan's notes, after any warnings about its Net# script."""
    return (*(plan.warnings if isinstance(plan, Plan) else ()), *plan.notes)


class _PlanCheck(Observer):
    """Passes the plan's notes on, and refuses before training the test labels that scoring would refuse."""

    def __init__(self, test: Dataset | Photos | None, listener: Listener) -> None:
        self._test, self._listener = test, listener

    def planned(self, plan: Outline) -> None:
        self._listener.planned(notes_of(plan))
        if isinstance(self._test, Dataset) and plan.task == "regress":
            regression_targets(self._test)
        elif isinstance(self._test, Dataset):
            known_class_numbers(self._test, list(plan.class_counts))
