"""A description of a model for the page's panel, where people try it out."""

import json
import math
from typing import Any

from netsharp.data.dataset import feature_names
from netsharp.data.digits import BRIGHTEST, SIDE
from netsharp.data.schema import ImageFormat
from netsharp.model import Model
from netsharp.model.scaling import FACTOR, OFFSET
from netsharp.views.answers import what_is_explained
from netsharp.views.pictures import picture_format
from netsharp.web.extras import possible_extras
from netsharp.web.json_formats import example_body

MOST_FIELDS = 200
_MOST_CATEGORIES = 1000
_LARGEST_DRAWING = 64
_USUAL_BRIGHTEST = (1, BRIGHTEST, 255)


def describe_model(model: Model, name: str) -> dict[str, Any]:
    schema = model.schema
    picture = None if schema.takes_tensors else picture_format(schema, model.source)
    example = example_body(schema) if schema.takes_tensors else None
    drawing = None
    if picture and picture.channels == 1 and max(picture.height, picture.width) <= _LARGEST_DRAWING:
        brightest = 255 if schema.image else _brightest(model, picture)
        drawing = {"height": picture.height, "width": picture.width, "brightest": brightest}
    has_form = not schema.image and schema.feature_count <= MOST_FIELDS
    columns = schema.all_columns if has_form else ()
    fields = [
        {
            "name": name,
            "kind": column.kind,
            "unit": column.unit,
            "categories": column.categories[:_MOST_CATEGORIES],
        }
        for name, column in zip(feature_names(schema, len(columns)), columns, strict=False)
    ]
    return {
        "name": name,
        "label": schema.label_name,
        "classes": list(map(str, schema.classes)),
        "features": schema.feature_count,
        "names": schema.feature_names,
        "takesPhotos": bool(schema.image),
        "allowsGaps": schema.takes_gaps,
        "extras": possible_extras(model),
        "decision": schema.decision,
        "explained": what_is_explained(schema),
        "drawing": drawing,
        "fields": fields,
        "inputs": list(map(str, schema.inputs)) if schema.takes_tensors else [],
        "outputs": list(map(str, schema.outputs)),
        "example": example and json.dumps(example),
    }


def _brightest(model: Model, picture: ImageFormat) -> int:
    """The value of a white pixel in training. Where the range wasn't kept, the scaling shows it roughly."""
    arrays, ranges = model.predictor.arrays, model.schema.ranges
    if ranges:
        reach = ranges.high
    elif FACTOR in arrays and (used := arrays[FACTOR] > 0).any():
        reach = 1 / arrays[FACTOR][used] + (arrays[OFFSET][used] if OFFSET in arrays else 0)
    else:
        return BRIGHTEST if picture.height == SIDE else 255
    return min(_USUAL_BRIGHTEST, key=lambda usual: abs(math.log(max(reach.max(), 1e-9) / usual)))
