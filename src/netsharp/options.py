"""Every option of reading data and of training, declared once.

The keywords of `ns.train`, the estimators' parameters, the command's flags and help, and the studio's forms
are all made from the classes here, so a new option is one field and the code that reads it. This module
imports no library, so that --help stays quick.
"""

# ruff: noqa: RUF009 (`_option` makes a dataclass field)

import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from netsharp.errors import NetsharpError, Option
from netsharp.ranks import ALONE, Ranks

Task: TypeAlias = Literal["classify", "regress"]
OptimizerName: TypeAlias = Literal["adamw", "sgd", "adadelta"]
Preset: TypeAlias = Literal["azureml", "microsoftml"]
Normalizer: TypeAlias = Literal["auto", "min-max", "max-min", "gaussian", "binning", "none"]
Balanced: TypeAlias = Literal["balanced"]
ClassicLearnerName: TypeAlias = Literal["trees", "knn", "rbf-svm", "linear-svm", "linear"]
LearnerName: TypeAlias = Literal["auto", "neural", ClassicLearnerName]
Metric: TypeAlias = Literal["accuracy", "balanced-accuracy", "f1", "auc", "pr-auc", "log-loss", "rmse", "mae"]
Channels: TypeAlias = Literal["rgb", "bgr", "grey"]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
DecimalName: TypeAlias = Literal["point", "comma"]
SeparatorName: TypeAlias = Literal["comma", "semicolon", "tab", "pipe", "space"]

Label: TypeAlias = str | int | float | bool
FilePath: TypeAlias = str | os.PathLike[str]
ColumnNames: TypeAlias = Sequence[str]
"""Python users may also give a single name, and a whole number in the place of its digits."""

LEARNERS = get_args(LearnerName)
OF_NUMBERS, LOSSES = ("rmse", "mae"), ("log-loss", "rmse", "mae")
"""The metrics for regression, and those of which less is better."""
OF_DECISIONS = ("f1", "balanced-accuracy")
"""The metrics for which the likeliest class is not the best answer."""
CPU = "cpu"
"""The device of the native back end. PyTorch runs all the others."""
DEVICE_NAMES = '"cpu", "cuda", or a GPU\'s number as in "cuda:1"'
VALIDATION_FRACTION = 0.1

GROUPS = COMMON, COLUMNS, VALIDATION, CLASSIC, NETWORKS, OPTIMISER, RUNNING, FORMAT = (
    "Common options",
    "Columns",
    "Validation",
    "k-NN, SVMs and linear models",
    "Networks",
    "Optimiser",
    "Running",
    "How the file is written",
)
"""The headings of help, in order."""

Rule: TypeAlias = tuple[Callable[[Any], bool], str]
"""A test of a value, and what it asks for in words."""


def is_device(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"cpu|torch-cpu|cuda(:(0|[1-9][0-9]?))?", name))


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_real(value: Any, below: float = 1e38, least: float = 0) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) < below


def alternatives(names: Sequence[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def one_of(names: Sequence[str]) -> Rule:
    return lambda value: isinstance(value, str) and value in names, alternatives(names)


def _is_class_weight(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(is_real(weight, math.inf) for weight in value.values())
    return str(value) == "balanced"


def _is_name(value: Any) -> bool:
    return isinstance(value, str) or is_whole(value, -sys.maxsize)


def _are_names(value: Any) -> bool:
    is_listed = isinstance(value, Collection) and getattr(value, "ndim", 1) == 1
    return _is_name(value) or (is_listed and all(map(_is_name, value)))


def _are_labels(value: Any) -> bool:
    is_ordered = isinstance(value, Collection) and not isinstance(value, AbstractSet | Mapping)
    return isinstance(value, os.PathLike) or (is_ordered and _are_names(value))


COUNT: Rule = (lambda value: is_whole(value, 1), "a whole number, 1 or more")
WHOLE: Rule = (lambda value: is_whole(value, 0), "a whole number, 0 or more")
POSITIVE: Rule = (lambda value: is_real(value) and value > 1e-37, "a positive number")
SWITCH: Rule = (
    lambda value: isinstance(value, bool) or getattr(value, "dtype", None) == "bool",
    "True or False",
)
MOST_COST = 1e30
COST: Rule = (
    lambda value: POSITIVE[0](value) or (isinstance(value, Real) and float(value) > MOST_COST),
    POSITIVE[1],
)
"""The rule for a learner's C, which may be infinite."""
NOT_NEGATIVE: Rule = (is_real, "a number, 0 or more")
SHARE: Rule = (lambda value: is_real(value) and 0 < value <= 1, "above 0 and at most 1")
_FRACTION: Rule = (lambda value: is_real(value, 1), "at least 0 and less than 1")
_PROPER_FRACTION: Rule = (lambda value: is_real(value, 1) and value > 1e-37, "between 0 and 1")
_PATH: Rule = (lambda value: isinstance(value, str | os.PathLike), "a path")
_NAME: Rule = (_is_name, "a name or a position")
_NAMES: Rule = (_are_names, "a name or a position, or a list of those")
_DATA: Rule = (
    lambda value: not isinstance(value, Real),
    "a path, a frame or a pair (X, y) (validation_fraction holds out a share of the rows)",
)
_CHECKED_LATER: Rule = (lambda value: True, "")
_NEURAL = ("neural",)
_WITH_A_RATE = tuple(name for name in get_args(OptimizerName) if name != "adadelta")


@dataclass(frozen=True)
class OptionSpec:
    """All that the interfaces know of an option."""

    default: Any
    group: str
    help: str
    rule: Rule | None = None
    """What a valid value is. A choice or a switch needs no rule, since its type says that."""
    metavar: str | None = None
    """What stands for the value in --help, if it is no number."""
    learners: tuple[str, ...] = LEARNERS
    """The learners that it has an effect on. It is refused for the others."""
    optimizers: tuple[str, ...] = get_args(OptimizerName)
    """The optimisers that it has an effect on."""
    needs: str | None = None
    """Another option, without which it has no effect."""
    changes_model: bool = True
    """False if it changes a model by no more than rounding, so that a run may resume with another value."""
    name: str = ""
    annotation: Any = None

    @property
    def types(self) -> tuple[Any, ...]:
        """The types that it takes besides None. The first is the one that text is parsed as."""
        is_union = get_origin(self.annotation) in (Union, UnionType)
        return (
            tuple(x for x in get_args(self.annotation) if x is not NoneType)
            if is_union
            else (self.annotation,)
        )

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.types[0]) if get_origin(self.types[0]) is Literal else ()

    def check(self, value: Any) -> None:
        if value is not self.default:
            self.require(value)

    def require(self, value: Any) -> None:
        """The same, where the option can't be left out."""
        is_valid, expected = self.rule or (one_of(self.choices) if self.choices else SWITCH)
        if not is_valid(value):
            raise NetsharpError(Option(self.name), f" must be {expected}, not {value!r:.60}")


def _option(default: Any, group: str, help: str, rule: Rule | None = None, **more: Any) -> Any:
    return field(default=default, metadata={OptionSpec: OptionSpec(default, group, help, rule, **more)})


def _of_networks(default: Any, group: str, help: str, rule: Rule | None = None, **more: Any) -> Any:
    return _option(default, group, help, rule, learners=_NEURAL, **more)


def _columns(group: str, help: str) -> Any:
    return _option((), group, f"{help}; may be repeated.", _NAMES, metavar="COLUMN")


def specs_of(kind: Any) -> dict[str, OptionSpec]:
    """The options among the fields of a dataclass, by name."""
    declared = (x for x in fields(kind) if OptionSpec in x.metadata)
    return {x.name: replace(x.metadata[OptionSpec], name=x.name, annotation=x.type) for x in declared}


class _Checked:
    """A dataclass of options that refuses a bad value when it is made."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in OPTIONS:
                OPTIONS[name].check(value)


@dataclass(frozen=True, kw_only=True)
class Request(_Checked):
    """What a command is to fit, what it is to score that on, and what it is to write."""

    output: FilePath | None = _option(None, COMMON, "Where to save the model.", _PATH, metavar="MODEL")
    learner: LearnerName = _option(
        "auto", COMMON, "The kind of model (auto: a blend for a table, or else a network)."
    )
    net: FilePath | Any = _of_networks(
        None,
        COMMON,
        "A Net# script, a model to go on from, mlp, or for photos cnn, mobilenet or resnet18.",
        _CHECKED_LATER,
        metavar="NET.nn",
    )
    test: FilePath | Any = _option(
        None, COMMON, "Score the finished model on this data too.", _DATA, metavar="DATA"
    )
    report: FilePath | None = _option(
        None, COMMON, "Write the results as a page too, with the worst rows.", _PATH, metavar="FILE.html"
    )
    validation: FilePath | Any = _option(
        None,
        VALIDATION,
        "Pick the best epoch on this data, and train on all rows.",
        _DATA,
        metavar="DATA",
    )
    text_model: str | Any = _option(
        None,
        COLUMNS,
        "A sentence encoder for text: a name on Hugging Face, a folder, or none.",
        (_PATH[0], 'a name, a folder or "none"'),
        metavar="NAME",
    )
    k: int | None = _option(None, CLASSIC, "For knn: the neighbours that vote (5).", COUNT, learners=("knn",))
    C: float | None = _option(
        None,
        CLASSIC,
        "For SVMs and logistic regression: higher fits the rows more closely (1).",
        COST,
        learners=("rbf-svm", "linear-svm", "linear"),
    )
    max_seconds: float = _option(
        120,
        CLASSIC,
        "Skip a k-NN or kernel SVM that would take longer than about this (120).",
        (lambda value: is_real(value) or value == math.inf, NOT_NEGATIVE[1]),
    )
    top: int | None = _option(None, COMMON, "For photos: only the N likeliest classes.", COUNT)
    interval: float | None = _option(
        None,
        COMMON,
        "For numbers: add the bounds lower and upper, between which this share of the true values lie.",
        (_PROPER_FRACTION[0], "between 0 and 1, such as 0.9"),
    )
    explain: int | None = _option(None, COMMON, "Add each row's N strongest reasons.", COUNT)
    log: FilePath | None = _option(
        None, RUNNING, "Write the progress here, as lines of JSON.", _PATH, metavar="FILE.jsonl"
    )


@dataclass(frozen=True, kw_only=True)
class Reading(_Checked):
    """How to read a table. What is None is found out from the table."""

    label: ColumnNames = _option(
        (),
        COMMON,
        "The column with the answers, by name or position; give several to predict several numbers.",
        _NAMES,
        metavar="COLUMN",
    )
    ignore: ColumnNames = _columns(COMMON, "Leave a column out")
    number: ColumnNames = _columns(COLUMNS, "Read a column as numbers, and any words as missing")
    category: ColumnNames = _columns(COLUMNS, "Read a column as categories, or take every label for a class")
    date: ColumnNames = _columns(COLUMNS, "Read a column as dates, and any words as missing")
    text: ColumnNames = _columns(COLUMNS, "Read a column as free text, such as messages")
    keep: ColumnNames = _columns(COMMON, "Copy a column, such as an ID, to the output")
    split_by: str | None = _option(
        None,
        VALIDATION,
        "Validate on whole groups of this column, or its latest dates.",
        _NAME,
        metavar="COLUMN",
    )
    separator: SeparatorName | None = _option(None, FORMAT, "What stands between a text file's columns.")
    header: bool | None = _option(None, FORMAT, "Whether the table's first row names its columns.")
    decimal: DecimalName | None = _option(None, FORMAT, "The decimal mark, where the numbers don't show it.")
    date_order: DateOrder | None = _option(
        None, FORMAT, "The order of day, month and year, as in 01/02/2024."
    )
    sheet: str | None = _option(
        None, FORMAT, "A workbook's sheet, by name or position.", _NAME, metavar="NAME"
    )
    encoding: str | None = _option(
        None,
        FORMAT,
        "A text file's encoding, such as cp1252 or utf-16, if not UTF-8.",
        (lambda value: isinstance(value, str), 'a name such as "cp1252"'),
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if OPTIONS[name].rule is _NAMES:
                vars(self)[name] = tuple(map(str, [value] if _is_name(value) else value))
            elif OPTIONS[name].rule is _NAME and value is not None:
                vars(self)[name] = str(value)


@dataclass(frozen=True, kw_only=True)
class Importing(_Checked):
    """What a CNTK or ONNX file leaves out: its classes' names, how it takes photos, and its sizes."""

    channels: Channels | None = _option(
        None, COMMON, "Take photos, in this order of channels. CNTK's image reader gave bgr."
    )
    scale: str | float | None = _option(
        None,
        COMMON,
        "The network gets (value - mean) * X, such as 1 or 1/255.",
        (lambda value: isinstance(value, str | Real), "a number"),
        metavar="X",
    )
    mean: str | Any = _option(
        None,
        COMMON,
        "A number, one for each channel, or CNTK's XML mean file (0).",
        _CHECKED_LATER,
        metavar="X|X,Y,Z|FILE",
    )
    labels: str | Any = _option(
        None,
        COMMON,
        "The classes' names in order; a file has one on each line.",
        (_are_labels, "a list of names in the order of the classes, or a path"),
        metavar="A,B|FILE",
    )
    softmax: bool = _option(False, COMMON, "The outputs are logits: turn them into probabilities.")
    sizes: str | Any = _option(
        None,
        COMMON,
        "The sizes of the axes that an ONNX file leaves open, such as steps=30.",
        _CHECKED_LATER,
        metavar="NAME=N,...",
    )


# The estimators inherit their parameters from this class. scikit-learn sets those as attributes, and checks
# them only in `fit`, so it is neither frozen nor checked.
@dataclass(kw_only=True, eq=False, repr=False)
class NetworkOptions:
    """How a network is trained. What is None comes from the preset, or is chosen to suit the data."""

    epochs: int | None = _of_networks(None, NETWORKS, "Passes over the rows.", COUNT)
    batch_size: int | None = _of_networks(None, NETWORKS, "Rows in each step.", COUNT)
    preset: Preset | None = _of_networks(None, NETWORKS, "Train as this product did; other options win.")
    image_size: int | None = _option(
        None,
        NETWORKS,
        "The longer side, in pixels, that photos are brought to.",
        (lambda value: is_whole(value, 1) and value <= 2048, "a number of pixels from 1 to 2,048"),
    )
    weights: FilePath | None = _of_networks(
        None,
        NETWORKS,
        "Pretrained weights for mobilenet or resnet18, instead of a download.",
        _PATH,
        metavar="FOLDER",
        changes_model=False,
    )
    init_diameter: float | None = _of_networks(
        None, NETWORKS, "Draw the first weights from -X/2 to X/2.", POSITIVE
    )
    max_norm: float | None = _of_networks(
        None,
        NETWORKS,
        "Limit the length of each hidden node's weights.",
        (is_real, "a positive number, or 0 for no limit"),
    )
    shuffle: bool = _of_networks(True, NETWORKS, "Take the rows in a new order in each epoch.")
    normalizer: Normalizer | None = _option(
        None,
        COLUMNS,
        "How the features are scaled.",
        learners=tuple(name for name in LEARNERS if name not in ("auto", "trees")),
    )
    validation_fraction: float | None = _option(
        None, VALIDATION, "The share of rows held out to pick the best epoch, or 0.", _FRACTION
    )
    early_stopping: bool = _of_networks(
        False, VALIDATION, "End when validation stops improving. The best epoch is kept either way."
    )
    optimizer: OptimizerName | None = _of_networks(None, OPTIMISER, "How the weights are updated.")
    learning_rate: float | None = _of_networks(
        None,
        OPTIMISER,
        "The peak of the schedule, or a preset's constant rate.",
        POSITIVE,
        optimizers=_WITH_A_RATE,
    )
    momentum: float = _of_networks(
        0.0, OPTIMISER, "For sgd: from 0 to below 1.", _FRACTION, optimizers=("sgd",)
    )
    nesterov: bool = _of_networks(
        False, OPTIMISER, "Use Nesterov's form of momentum.", optimizers=("sgd",), needs="momentum"
    )
    weight_decay: float | None = _of_networks(
        None,
        OPTIMISER,
        "Each step shrinks weights, not biases, by rate times X.",
        NOT_NEGATIVE,
        optimizers=_WITH_A_RATE,
    )
    rate_reduction_ratio: float | None = _of_networks(
        None,
        OPTIMISER,
        "Hold the rate steady, and multiply it by X at times.",
        SHARE,
        optimizers=_WITH_A_RATE,
    )
    rate_reduction_epochs: int | None = _of_networks(
        None, OPTIMISER, "Reduce the rate every N epochs (100).", COUNT, needs="rate_reduction_ratio"
    )
    rate_reduction_error_ratio: float | None = _of_networks(
        None,
        OPTIMISER,
        "Reduce it too when the loss falls by less than this share (0).",
        _FRACTION,
        needs="rate_reduction_ratio",
    )
    adadelta_decay: float | None = _of_networks(
        None,
        OPTIMISER,
        "The memory of Adadelta's averages (0.95).",
        _PROPER_FRACTION,
        optimizers=("adadelta",),
    )
    adadelta_conditioning: float | None = _of_networks(
        None,
        OPTIMISER,
        "What Adadelta adds to its averages (1e-6).",
        _PROPER_FRACTION,
        optimizers=("adadelta",),
    )
    device: str = _of_networks(
        CPU,
        RUNNING,
        "cpu; or cuda for a GPU, which needs PyTorch.",
        (is_device, DEVICE_NAMES),
        metavar="NAME",
        changes_model=False,
    )
    checkpoint: FilePath | None = _of_networks(
        None, RUNNING, "The file to keep a checkpoint in.", _PATH, changes_model=False
    )
    checkpoint_seconds: float | None = _of_networks(
        None, RUNNING, "The time between checkpoints (30).", POSITIVE, needs="checkpoint", changes_model=False
    )
    resume: bool = _of_networks(
        False,
        RUNNING,
        "Go on from the checkpoint, MODEL.checkpoint, if it is there.",
        needs="checkpoint",
        changes_model=False,
    )


@dataclass(kw_only=True)
class Settings(_Checked, NetworkOptions):
    """The options that training reads. Change one with `dataclasses.replace`, which checks it."""

    task: Task | None = _option(None, COMMON, "Predict a class or a number.")
    class_weight: Balanced | Mapping[Label, float] | None = _option(
        None,
        COMMON,
        "Make rare classes count as much as common ones.",
        (_is_class_weight, '"balanced" or a dict from classes to weights of 0 or more'),
        learners=tuple(name for name in LEARNERS if name != "knn"),
    )
    metric: Metric | None = _option(
        None,
        VALIDATION,
        "The measure to go by. f1 and balanced-accuracy also choose a threshold, and mae sets the loss.",
        metavar="NAME",
    )
    folds: int | None = _option(
        None,
        VALIDATION,
        "Cross-validate, so that every row is scored (5 for a small table).",
        (lambda value: is_whole(value, 2) and value <= 100, "a whole number from 2 to 100"),
        changes_model=False,
    )
    threshold: float | None = _option(
        None,
        VALIDATION,
        "Of two classes, answer with the positive one from this probability (0.5).",
        (lambda value: is_real(value, 1) and value > 1e-30, "a probability between 0 and 1"),
        changes_model=False,
    )
    positive: Label | None = _option(
        None,
        VALIDATION,
        "Of two classes, the one to find; by default the rare one.",
        (lambda value: isinstance(value, str | Real) or SWITCH[0](value), "one of the labels"),
        metavar="CLASS",
        changes_model=False,
    )
    seed: int = _option(0, RUNNING, "Decides the split, first weights and shuffling (0).", WHOLE)
    threads: int | None = _option(None, RUNNING, "Use at most this many threads.", COUNT, changes_model=False)
    ranks: Ranks = ALONE
    save_to: FilePath | None = None
    """Where a network's model is saved, before any signal that was held back takes effect.

    Without it, the caller deletes the checkpoint once the model is somewhere safe.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        optimizer, changed = self.chosen_optimizer, given(vars(self))
        for spec in changed:
            if optimizer not in spec.optimizers:
                owners = alternatives(spec.optimizers)
                raise NetsharpError(
                    Option(spec.name), f' is a setting of the optimizer {owners}, not of "{optimizer}"'
                )
        for spec in changed:
            if spec.needs and not getattr(self, spec.needs):
                raise NetsharpError(
                    Option(spec.name), " has no effect without ", Option(spec.needs), "; set that too"
                )
        if self.early_stopping and not self.held_out:
            raise NetsharpError(
                "early stopping watches validation rows; set ", Option("validation_fraction"), " above 0"
            )

    @property
    def chosen_optimizer(self) -> OptimizerName:
        return self.optimizer or ("sgd" if self.preset else "adamw")

    @property
    def has_rate(self) -> bool:
        """Whether the optimiser takes a learning rate. One that doesn't sizes its own steps."""
        return self.chosen_optimizer in _WITH_A_RATE

    @property
    def is_absolute(self) -> bool:
        """Whether numbers are learned by their absolute error, and not by its square."""
        return self.metric == "mae"

    @property
    def held_out(self) -> float:
        """The share of the rows that is held out for validation."""
        if self.validation_fraction is None:
            return 0 if self.preset else VALIDATION_FRACTION
        return self.validation_fraction


OPTIONS = specs_of(Reading) | specs_of(Request) | specs_of(Settings) | specs_of(Importing)
CIRCUMSTANCES = ("ranks", "save_to", *(x.name for x in OPTIONS.values() if not x.changes_model))
"""The settings that change a model by no more than rounding."""

FORMAT_OPTIONS = tuple(x.name for x in OPTIONS.values() if x.group == FORMAT)
IMPORT_OPTIONS = (*specs_of(Importing), "task")
EVALUATE_OPTIONS = ("label", "ignore", "report", *FORMAT_OPTIONS)
EXPLAIN_OPTIONS = ("metric", *EVALUATE_OPTIONS)
EXPLAIN_HELP = {
    "metric": "The score that a column's loss is measured in.",
    "report": "Draw it on a page too.",
}
_OF_PREDICTING = ("keep", "top", "interval", "explain")
PREDICT_OPTIONS = (*_OF_PREDICTING, "ignore", "output", *FORMAT_OPTIONS)
PREDICT_HELP = {"output": "Write the table to this file too, as CSV."}
TRAIN_OPTIONS = tuple(x for x in OPTIONS if x not in (*_OF_PREDICTING, "max_seconds", *specs_of(Importing)))
COMPARE_OPTIONS = (
    *(name for name in specs_of(Reading) if name != "keep"),
    *("output", "test", "task", "metric", "folds", "positive", "validation_fraction"),
    *("text_model", "k", "C", "max_seconds", "seed", "threads"),
)
COMPARE_HELP = {
    "output": "Save the best model here.",
    "test": "Score on this data, and train on all rows.",
    "metric": "The measure to rank by; f1 and balanced-accuracy also choose thresholds.",
    "validation_fraction": "The share of rows held out for the scores (0.2).",
}
"""The help for options that mean something else in a comparison."""

_ELSEWHERE = {"random_state": "seed", "n_jobs": "threads", "lr": "learning_rate", "target": "label"}
_ELSEWHERE |= {"cv": "folds", "scoring": "metric", "pos_label": "positive"}
"""What other libraries call some options, for suggesting ours."""
_Options = TypeVar("_Options", Request, Reading, Importing, Settings)


def metrics_for(classes: int) -> tuple[str, ...]:
    """The metrics that suit so many classes, or with 0 numbers."""
    unsuited = (*OF_NUMBERS, *("auc", "pr-auc") * (classes > 2))
    return tuple(x for x in get_args(Metric) if x not in unsuited) if classes else OF_NUMBERS


def by_group(names: Iterable[str]) -> dict[str, list[OptionSpec]]:
    """These options under their headings, in the order that help lists them."""
    specs = [OPTIONS[name] for name in names]
    return {group: own for group in GROUPS if (own := [spec for spec in specs if spec.group == group])}


def given(values: Mapping[str, Any]) -> list[OptionSpec]:
    """The options among these values that are neither None nor at their default."""
    named = (spec for name, spec in OPTIONS.items() if values.get(name) is not None)
    return [spec for spec in named if spec.default is None or values[spec.name] != spec.default]


def check_keywords(keywords: Collection[str], known: Collection[str], function: str) -> None:
    """Refuse a keyword that a function doesn't have, and suggest the nearest that it has."""
    for name in (name for name in keywords if name not in known):
        spellings = {option.lower(): option for option in known}
        spellings |= {other: option for other, option in _ELSEWHERE.items() if option in known}
        close = [] if name in TRAIN_OPTIONS else get_close_matches(name.lower(), spellings, n=1, cutoff=0.7)
        advice = (
            f"did you mean {spellings[close[0]]}?" if close else f"its options are {', '.join(sorted(known))}"
        )
        raise NetsharpError(f"{function} has no option {name}; {advice}")


def picked(kind: type[_Options], keywords: Mapping[str, Any]) -> _Options:
    """The options of one class, from keywords that may hold others too. None stands for the default."""
    return kind(**{x.name: keywords[x.name] for x in fields(kind) if keywords.get(x.name) is not None})
