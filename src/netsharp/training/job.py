"""A training job: what the user asked for, the way from that to a problem and its design, and its identity.

The identity tells one run from another by the data, the network and the settings, as the user gave them.
Nothing that a release or a library chooses is part of it: no default, no split, no decoded photo.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.columns.codes import apply_codes
from netsharp.data.dataset import is_sparse
from netsharp.data.photos import Photos
from netsharp.data.photos.folders import Member
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script
from netsharp.graph import Array
from netsharp.model.inputs import as_dataset
from netsharp.model.script_file import stated_schema
from netsharp.model.series import as_table
from netsharp.options import CIRCUMSTANCES, OF_NUMBERS, Label, Settings
from netsharp.training.checkpointer import DATA, NETWORK
from netsharp.training.designers import PLAIN, Net, design_for, is_built_in, with_script_read
from netsharp.training.digests import VALUES_AT_ONCE, digest, size_and_checksum, spelled
from netsharp.training.photos import choose_format, decode_photos
from netsharp.training.problem.preparation import Preparation, prepare_problem
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.targets import choose_task, in_order_of
from netsharp.training.progress import Observer
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.photos.saved import SavedNetwork
from netsharp.training.recipes.series.designer import is_solved


@dataclass(frozen=True, eq=False)
class Job:
    data: Dataset | Photos
    net: Net
    settings: Settings
    sample_weight: Any = None
    classes: Sequence[Label] | None = None
    validation: Dataset | Photos | None = None
    is_partial: bool = False
    earlier: Preparation | None = None
    """The preparation of the run that this one resumes."""

    def problem(self, observer: Observer | None = None) -> Problem:
        """Decodes any photos, chooses the task and splits the rows."""
        return self._prepared(observer)[1]

    def designed(self, observer: Observer | None = None) -> tuple[Problem, Design]:
        """Makes the problem, and chooses the network and how to train it."""
        net, problem = self._prepared(observer)
        design = design_for(net, problem)
        return problem, design if design.for_fold else replace(design, for_fold=partial(design_for, net))

    def _prepared(self, observer: Observer | None) -> tuple[Net, Problem]:
        net, settings, classes = with_script_read(self.net, self.settings), self.settings, self.classes
        dataset, validation, facts = self.data, self.validation, dict[str, str]()
        if isinstance(dataset, Photos):
            if dataset.from_class_folders and not settings.task:
                settings = replace(settings, task="classify")
            earlier = self.earlier.schema.image if self.earlier else None
            net, image, facts = choose_format(dataset, net, settings, earlier)
            dataset, validation = decode_photos(dataset, validation, image, settings, observer)
        elif isinstance(validation, Photos):
            raise NetsharpError(f"{validation.origin} holds photos, but {dataset.origin} does not")
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to train on")

        if dataset.is_series and net is not None:
            dataset, validation = as_table(dataset), validation and as_table(validation)
        elif dataset.is_series and settings.validation_fraction is None and is_solved(dataset.rows, settings):
            settings = replace(settings, validation_fraction=0)  # it is scored by leaving each row out

        script = net if isinstance(net, Script) else None
        stated = stated_schema(script) if script else None
        task, reason = choose_task(dataset, settings.task, script, stated)
        if settings.metric and not (settings.task or stated):
            task, reason = (
                "regress" if settings.metric in OF_NUMBERS else "classify",
                f"the metric is {settings.metric}",
            )
        if stated:
            dataset = as_dataset(dataset, schema=stated)
            if stated.classes and not stated.classes_assumed:
                classes = in_order_of(stated, dataset)
        settings = replace(settings, task=task)
        problem = prepare_problem(
            dataset, settings, self.sample_weight, classes, validation, self.earlier, self.is_partial
        )
        if isinstance(net, SavedNetwork) and dataset.image:
            problem = net.validating_on_new(problem, validation is not None)
        return net, replace(problem, task_reason=reason, facts=facts)


def identity_of(job: Job, problem: Problem, design: Design) -> dict[str, str]:
    """The settings that the user gave, with digests of the network and of all the data."""
    settings = problem.settings
    chosen = {
        field.name: spelled(getattr(settings, field.name))
        for field in fields(Settings)
        if field.name not in CIRCUMSTANCES and getattr(settings, field.name) != field.default
    }
    data = chain(_parts(job.data), _parts(job.validation), [problem.targets.values, problem.row_weights])
    return {NETWORK: _network_digest(job.net, design), **chosen, DATA: digest(data)}


def _network_digest(net: Net, design: Design) -> str:
    if net is None or is_built_in(net) or (isinstance(net, str) and net == PLAIN):
        return str(net or "default")
    source = design.network.source
    return digest(["".join(source.split())] if source else design.as_written)


def _parts(data: Dataset | Photos | None) -> Iterator[Any]:
    if isinstance(data, Photos):
        yield from map(_photo_part, data.sources)
        yield from _parts(data.splits.get("validation"))
    elif data is not None and data.tensors:
        yield from chain.from_iterable(data.tensors.items())
    elif data is not None:
        features = data.features
        yield from (
            (features.data, features.indices, features.indptr) if is_sparse(features) else _blocks(data)
        )
        # A resumed run keeps its categories, among which a renamed one would be unseen.
        yield from (sorted(map(str.lower, x.categories)) for x in data.columns or () if x.kind == "category")
        yield data.split_key and data.split_key.values


def _blocks(dataset: Dataset) -> Iterator[Array]:
    """The features in blocks of rows, with each column's categories numbered in the order of their names."""
    ranks = {
        position: np.array(column.categories, object).argsort().argsort().astype(np.float32)
        for position, column in enumerate(dataset.columns or ())
        if column.kind == "category"
    }
    step = 1 + VALUES_AT_ONCE // dataset.features.shape[1]
    for start in range(0, dataset.rows, step):
        block = dataset.features[start : start + step]
        if ranks:
            apply_codes(block := block.astype(np.float32), ranks)
        yield block


def _photo_part(source: Any) -> Array | tuple[int, int] | None:
    """A file is known by its bytes, since its pixels vary with the decoder."""
    match source:
        case Member():
            return source.info.file_size, source.info.CRC
        case bytes():
            return len(source), zlib.crc32(source)
        case str() | os.PathLike():
            try:  # a few broken photos are left out of training, and opening a pipe would wait for ever
                return size_and_checksum(Path(source)) if Path(source).is_file() else None
            except OSError:
                return None
    return np.asarray(source)
