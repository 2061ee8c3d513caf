"""`ns.predict`: a model's answers for a table or for photos, beside the columns that are kept."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from netsharp.api.interface import Listener, is_path, refuse_options_of_files, takes_options
from netsharp.api.models import opened
from netsharp.api.outputs import PREDICTIONS, checked_table_output, refuse_photo_name
from netsharp.data import Dataset, columns_for
from netsharp.data.formats.arrays import refuse_column_options
from netsharp.data.photos import find_photos
from netsharp.errors import NetsharpError, Option, warn
from netsharp.files import check_replaceable, write_whole
from netsharp.model.far_values import FarValues, unfamiliar_notes
from netsharp.model.reasons import Reasoner, Reasons, require_explainable
from netsharp.model.sources import blocks_for, photos_listed_in, takes_photos
from netsharp.options import PREDICT_HELP, PREDICT_OPTIONS, Request, picked
from netsharp.views.answers import Answers, as_csv, what_is_explained
from netsharp.wording import counted

_ANSWERS_AT_ONCE = 500_000
"""This counts numbers, since a thousand classes make each row's answer far larger than the row."""
_PHOTO_BYTES_AT_ONCE = 64_000_000
_ROWS_EXPLAINED_AT_ONCE = 2000


@takes_options(PREDICT_OPTIONS, PREDICT_HELP)
def predict(model: Any, data: Any, **options: Any) -> pl.DataFrame:
    """Give the table that `netsharp predict` writes, as a Polars frame with a row for each row or photo.

    Its columns are those of `keep`, as text, then `prediction`, then `probability_CLASS` for each class.
    `interval` adds `lower` and `upper`, and `explain` adds `baseline`, `reason_1`, `effect_1` and so on.
    `model` is a model, its file, a fitted estimator, or what `train` or `compare` returned.
    """
    prediction = Prediction(model, data, options, Listener())
    if not (blocks := list(prediction.blocks())):
        raise NetsharpError("the data has no rows to predict")
    if prediction.output:
        prediction.write(as_csv(blocks))
    return pl.concat(block.table() for block in blocks)


class Prediction:
    """The work of one call of `predict`. A file is read and answered in blocks, in bounded memory."""

    _reasoner: Reasoner | None

    def __init__(self, model: Any, data: Any, options: Mapping[str, Any], listener: Listener) -> None:
        request, self._data, self._listener = picked(Request, options), data, listener
        self.top, self.output = request.top, Path(request.output) if request.output else None
        sources = data if isinstance(data, list | tuple) else [data]
        self._target = self.output and checked_table_output(self.output, [model, *sources])
        self.model = opened(model, options, listener)
        if request.interval:
            self.model = self.model.at_level(request.interval)
        self._reasons_wanted, self._reasoner = request.explain or 0, None
        if self._reasons_wanted:
            require_explainable(self.model.schema)
        self._wanted, self._rows, schema = columns_for(options, labelled=False), 0, self.model.schema

        # For a model of a table, a list of strings is data.
        is_file = is_path if schema.image or is_path(data) else lambda x: isinstance(x, os.PathLike)
        self._paths = list(map(Path, sources)) if all(map(is_file, sources)) else []
        if not self._paths:
            refuse_options_of_files(options)
        self._listed = photos_listed_in(sources[0], schema, self._wanted) if len(self._paths) == 1 else None
        if self._listed or takes_photos(schema, self._paths):
            if self._wanted.keep or not self._listed:
                refuse_column_options(self._wanted, "a set of photos")
            refuse_photo_name(self.output)
        elif self.top:
            raise NetsharpError(Option("top"), " is for photos; for a table, every class has its column")
        if self.top and not schema.classes:
            raise NetsharpError(
                "this model predicts a number, so ", Option("top"), " doesn't apply; leave it out"
            )

    def blocks(self) -> Iterator[Answers]:
        schema, wanted = self.model.schema, self._wanted
        if schema.image and self._paths:
            yield self._of_photos()
        elif schema.takes_tensors and self._paths:
            yield self._answers(self.model.read(self._paths[0], wanted))
        elif schema.takes_tensors or schema.image:
            refuse_column_options(wanted, "X")
            yield self._answers(self.model.dataset(self._data))
        elif self._paths or wanted != columns_for({}, labelled=False):
            yield from self._of_table(
                blocks_for(schema, self._paths[0] if self._paths else self._data, wanted)
            )
        else:
            yield from self._of_table([replace(self.model.dataset(self._data), notes=())])  # it has warned

    def write(self, pieces: Iterable[bytes]) -> None:
        """Write the output, but never over a table of something else."""
        assert self._target
        pieces = iter(pieces)
        first = next(pieces, b"")  # so that a fault in the first rows of the input is reported first
        check_replaceable(self._target, *PREDICTIONS)
        write_whole(self._target, chain([first], pieces))
        self._listener.wrote(f"Wrote {counted(self._rows, 'prediction')} to {self.output}")

    def _answers(self, dataset: Dataset) -> Answers:
        self._rows += dataset.rows
        outputs = self.model.run(dataset)
        return Answers(
            self.model.schema,
            outputs,
            dataset.kept,
            self.top,
            (),
            self._reasons(dataset),
            self._reasons_wanted,
        )

    def _reasons(self, dataset: Dataset) -> Reasons | None:
        if self._reasons_wanted and not self._reasoner:
            self._reasoner = self.model.reasoner(dataset)
            self._listener.explaining(what_is_explained(self.model.schema))
        return self._reasoner.reasons(dataset) if self._reasoner else None

    def _of_table(self, blocks: Iterable[Dataset]) -> Iterator[Answers]:
        schema, origin = self.model.schema, None
        size, far = 1 + _ANSWERS_AT_ONCE // max(len(schema.classes), schema.target_count), FarValues(schema)
        size = min(size, _ROWS_EXPLAINED_AT_ONCE) if self._reasons_wanted else size
        for block in blocks:
            self._listener.noted(block.notes, origin := block.origin)
            far.add(block.features)
            for start in range(0, block.rows, size):
                part = slice(start, start + size)
                kept = {name: texts[part] for name, texts in block.kept.items()}
                after = f" after its first {counted(self._rows, 'row')}" if self._rows else ""
                yield self._answers(
                    Dataset(
                        block.features[part],
                        origin=origin + after,
                        columns=block.columns,
                        kept=kept,
                        texts=block.texts,
                    )
                )
        self._listener.noted(far.notes, origin)

    def _of_photos(self) -> Answers:
        """The photos are decoded a few at a time. Their answers wait, in case none of them can be read."""
        photos = self._listed or find_photos(self._paths, labelled=False, encoding=self._wanted.encoding)
        self._listener.noted(photos.notes, photos.origin)
        model, image = self.model, self.model.schema.image
        assert image
        step, pieces = max(1, _PHOTO_BYTES_AT_ONCE // prod(image.shape)), []
        faults, reasons = dict[int, str](), list[Reasons]()
        with self._listener.decoding() as bar:
            for start in range(0, photos.rows, step):

                def progress(done: int, _: int, before: int = start) -> None:
                    bar(before + done, photos.rows)

                some = photos[start : start + step]
                dataset, broken = some.decoded_with_faults(image, model.predictor.threads, progress)
                self._listener.noted(dataset.notes[len(photos.notes) :], photos.origin)
                faults |= {start + row: fault for row, fault in broken.items()}
                pieces.append(model.run(dataset))
                reasons += filter(None, [self._reasons(dataset)])
        if len(faults) == photos.rows:
            raise NetsharpError(f"cannot read {photos.describe_faults(faults)}")
        if faults:
            warn(f"no prediction for {photos.describe_faults(faults)}")
        outputs = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        self._rows = photos.rows
        sound = {name: np.delete(y, list(faults), 0) for name, y in outputs.items()}
        self._listener.noted(unfamiliar_notes(model.schema, sound), photos.origin)
        kept = {"file": np.array(photos.names, object)}
        found = Reasons.joined(reasons) if reasons else None
        return Answers(model.schema, outputs, kept, self.top, list(faults), found, self._reasons_wanted)
