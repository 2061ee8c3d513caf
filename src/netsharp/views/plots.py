"""Matplotlib figures. Each is pyplot's, so `plt.show()` shows it; in a notebook, the figure itself does."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from netsharp.data.photos import Photos, as_photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import ClassificationEvaluation
from netsharp.views.charts import COLOURS, SCORE_TITLES
from netsharp.views.measures import MOST_CLASSES_SHOWN, percent
from netsharp.views.pictures import as_pictures, format_of_shape
from netsharp.wording import shortened

_PER_LINE = 8
_PHOTO = ImageFormat(3, 128, 128, channels_last=True)
_WRONG = "#c9302c"


def plot_history(network: Any) -> Figure:
    """Plot the loss and the validation score by epoch, of a fitted network or of what `train` returned."""
    history = getattr(network, "history_", None) or list(map(asdict, getattr(network, "history", ())))
    if not history:
        raise NetsharpError(
            "plot_history takes a NeuralNetClassifier or NeuralNetRegressor that is fitted, "
            "or the result of training a network"
        )
    task = network.model_.schema.task if hasattr(network, "model_") else network.task
    titles = {"loss": "Training loss", "validation_score": SCORE_TITLES[task]}
    keys = [key for key in titles if any(epoch[key] is not None for epoch in history)]
    figure, grid = _figure(1, len(keys), (4.2 * len(keys), 3))
    for axes, key in zip(grid, keys, strict=True):
        known = [epoch for epoch in history if epoch[key] is not None]
        axes.plot(
            [e["epoch"] for e in known], [e[key] for e in known], color=COLOURS[0], marker="o", markevery=[-1]
        )
        axes.set(title=titles[key], xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
        if key == "validation_score" and task == "classify":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_confusion(model: Any, X: Any = None, y: Any = None) -> Figure:
    """Plot the confusion matrix of a classifier or Model on X and y, or of what its `evaluate` returned."""
    scores = model.evaluate(X, y) if X is not None and hasattr(model, "evaluate") else model
    if not isinstance(scores, ClassificationEvaluation):
        raise NetsharpError("plot_confusion takes a classifier with X and y, or what its `evaluate` returned")
    counts, names = scores.confusion, [shortened(str(label)) for label in scores.classes]
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    side = min(9, 3 + 0.22 * len(names))
    figure, (axes,) = _figure(1, 1, (side, side))
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root lets rare mistakes show
    axes.set(title=f"Accuracy {percent(scores.accuracy)}", xlabel="Predicted", ylabel="Actual")
    if len(names) <= MOST_CLASSES_SHOWN:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for true, predicted in np.argwhere(counts):
            colour = "white" if shares[true, predicted] > 0.4 else "black"
            axes.text(
                predicted, true, counts[true, predicted], ha="center", va="center", size=8, color=colour
            )
    return figure


def show_images(
    X: Any, labels: Any = None, predictions: Any = None, *, shape: Sequence[int] | None = None, most: int = 24
) -> Figure:
    """Show the first `most` of X: photos in any form that `fit` takes, or rows of pixels.

    Rows are square and grey, unless `shape` is (height, width) or (3, height, width). A prediction that
    differs from its label is shown in red.
    """
    is_array = isinstance(X, np.ndarray) and X.dtype.kind in "buif"
    photos = None if is_array else as_photos(X, labelled=False)
    pictures = _decoded(photos, most) if photos else _pictures(np.asarray(X), shape, most)
    total = photos.rows if photos else len(X)
    truths, answers = _texts(labels, total, "labels"), _texts(predictions, total, "predictions")
    columns = min(_PER_LINE, len(pictures))
    lines = math.ceil(len(pictures) / columns)
    figure, grid = _figure(lines, columns, (1.1 * columns, (1.3 if truths or answers else 1.1) * lines))
    for axes in grid:
        axes.set_axis_off()
    for at, (axes, picture) in enumerate(zip(grid, pictures, strict=False)):
        axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        if truths and answers and truths[at] != answers[at]:
            title = f"is {shortened(str(truths[at]))}, said {shortened(str(answers[at]))}"
            axes.set_title(title, size=9, parse_math=False, color=_WRONG, wrap=True)
        elif named := truths or answers:
            axes.set_title(shortened(str(named[at])), size=9, parse_math=False)
    return figure


def _decoded(photos: Photos, most: int) -> Array:
    shown = photos[:most]
    return as_pictures(shown.decoded(shown.fitted(_PHOTO)).features, _PHOTO, 255)


def _pictures(X: Array, shape: Sequence[int] | None, most: int) -> Array:
    if X.ndim < 2 or not X.size or X.dtype.kind not in "buif" or most < 1:
        raise NetsharpError("show_images takes at least one photo, or one row of pixels as in X[:1]")
    count = X[0].size
    image = format_of_shape(tuple(shape or (X.shape[1:] if X.ndim > 2 else [math.isqrt(count)] * 2)))
    if image is None or math.prod(image.shape) != count:
        raise NetsharpError(f"give the shape of these rows of {count:,} pixels, as in shape=(height, width)")
    return as_pictures(X[:most], image)


def _texts(values: Any, count: int, name: str) -> list[Any]:
    listed = [] if values is None else np.asarray(values).reshape(-1).tolist()
    if values is not None and len(listed) != count:
        raise NetsharpError(f"there are {count:,} images, but {len(listed):,} {name}")
    return listed


def _figure(lines: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    figure, grid = plt.subplots(lines, columns, figsize=size, layout="constrained", squeeze=False)
    if "inline" in plt.get_backend():  # or it would show once as pyplot's, and again as the cell's value
        plt.close(figure)
    return figure, list(grid.flat)
