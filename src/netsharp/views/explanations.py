"""An explanation as cards, for a page or a notebook, and the words that the terminal shares with them."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.explanation import Effect, Explanation, PhotoExplanation
from netsharp.options import LOSSES, Metric
from netsharp.views.charts import bars, graph, side_by_side
from netsharp.views.markup import tag
from netsharp.views.measures import METRIC_NAMES, brief, spelled_measure
from netsharp.views.page import card
from netsharp.views.pictures import as_pictures, data_url
from netsharp.wording import counted, quoted, shortened, show_some

MOST_COLUMNS_SHOWN = 20
_DIMMEST = 0.25


def explanation_cards(found: Explanation | PhotoExplanation, caution: str = "") -> Iterator[Element]:
    if isinstance(found, PhotoExplanation):
        hint = "Each photo as the model gets it, and then with light on what speaks for its answer."
        yield card("Where the model looked", hint, _looks(found), is_wide=True)
        return
    listed = list(found.importance.items())[:MOST_COLUMNS_SHOWN]
    lines = [
        (shortened(name), loss, spelled_loss(found.metric, loss, found.margins[name]))
        for name, loss in listed
    ]
    more = f" These are the first {len(listed)} of {len(found.importance):,}." * (
        len(listed) < len(found.importance)
    )
    yield card("Which columns matter", on_importance(found) + more + caution, bars(lines), is_wide=True)
    if found.effects:
        reach = [y for effect in found.effects.values() for line in effect.answers.values() for y in line]
        charts = [
            _chart(found.schema, name, effect, reach)
            for name, effect in found.effects.items()
            if effect.values
        ]
        yield card("How the answer moves", on_effects(found.schema), side_by_side(charts), is_wide=True)


def on_importance(found: Explanation) -> str:
    name, change = METRIC_NAMES[found.metric], "rises" if found.metric in LOSSES else "falls"
    score = spelled_measure(found.metric, found.score)
    return (
        f"How far the {name} of {score} on {counted(found.rows, 'row')} {change} when a column is shuffled."
    )


def spelled_loss(metric: Metric, loss: float, margin: float) -> str:
    if spelled_measure(metric, 0).endswith("%"):
        return f"{100 * loss:.1f} ± {100 * margin:.1f} points"
    return (
        f"{brief(float(f'{loss:.3g}'))} ± {brief(float(f'{margin:.2g}'))}"
        if metric in ("rmse", "mae")
        else f"{loss:.4f} ± {margin:.4f}"
    )


def on_effects(schema: Schema) -> str:
    what = quoted(schema.label_name) if schema.label_name else "prediction"
    if schema.classes:
        whose = (
            show_some([schema.classes[schema.positive_or_last]]) if len(schema.classes) == 2 else "a class"
        )
        what = f"{schema.class_heading} of {whose}"
    return f"The mean {what} if every row had each value. This is what the model does, not what causes what."


def spelled_values(effect: Effect) -> list[str]:
    if effect.has_order:
        return [effect.column.spelled(x, brief) for x in effect.values]
    return [shortened(x) if isinstance(x, str) else str(x).lower() for x in effect.spelled]


def spelled_answer(schema: Schema, answer: float) -> str:
    return f"{answer:.1%}" if schema.classes and not schema.has_scores else brief(answer)


def _chart(schema: Schema, name: str, effect: Effect, reach: list[float]) -> Element:
    """Curves share a scale, so that a small effect looks small."""
    title, is_share = shortened(name), bool(schema.classes) and not schema.has_scores
    if effect.has_order:
        lines = {
            shortened(label): list(zip(effect.values, x, strict=True)) for label, x in effect.answers.items()
        }
        spell = None if effect.column.kind == "number" and not effect.column.is_percentage else effect.column
        return graph(title, "", lines, shares=(False, is_share), column=spell, reach=reach)
    parts = []
    for label, answers in effect.answers.items():
        rows = [
            (value, x, spelled_answer(schema, x))
            for value, x in zip(spelled_values(effect), answers, strict=True)
        ]
        parts += [tag("small", shortened(label))] * (len(effect.answers) > 1) + [bars(rows)]
    caption = tag("figcaption", title, style="font-size:13px;font-weight:600;margin-bottom:12px")
    return tag("figure", caption, parts, style="flex:1 1 280px;min-width:0;margin:0 0 20px")


def _looks(found: PhotoExplanation) -> Element:
    figures = []
    pictures = as_pictures(found.pixels, found.image, 255)
    for picture, values, file, answer in zip(
        pictures, found.maps, found.files, found.predictions, strict=True
    ):
        name = shortened(brief(answer) if isinstance(answer, float) else str(answer))
        images = (
            tag(
                "img",
                src=data_url(x),
                alt=text,
                style="width:calc(50% - 2px);border-radius:8px;image-rendering:pixelated",
            )
            for x, text in [(picture, file), (_lit(picture, values), f"what speaks for {name}")]
        )
        caption = tag(
            "figcaption", tag("b", name), " ", tag("small.quiet", shortened(file.rpartition("/")[2]))
        )
        figures.append(
            tag(
                "figure",
                tag("div", images, style="display:flex;gap:4px"),
                caption,
                style="margin:0",
                title=file,
            )
        )
    return tag(
        "div",
        figures,
        style="display:grid;grid-template-columns:repeat(auto-fill,minmax(230px,1fr));gap:16px",
    )


def _lit(picture: Array, values: Array) -> Array:
    """The picture, dimmed where it adds nothing, and tinted where it adds most, so that black can be lit."""
    from PIL import Image

    light = Image.fromarray((values.clip(0) / max(values.max(), 1e-12)).astype(np.float32))
    shares = np.asarray(light.resize(picture.shape[1::-1], Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
    lit = picture * (_DIMMEST + (1 - _DIMMEST) * shares)
    return np.asarray(lit + 0.35 * shares * ((255, 200, 0) - lit)).astype(np.uint8)
