"""The OpenAPI document of a model's service."""

from collections.abc import Container
from typing import Any

import netsharp
from netsharp.data.image_formats import FORMAT_NAMES
from netsharp.model import Model, Schema
from netsharp.model.predictor import BOUNDS
from netsharp.options import OPTIONS
from netsharp.web.endpoint import FORM, media_types
from netsharp.web.extras import possible_extras
from netsharp.web.json_formats import RowFormat, example_body, tensor_schema
from netsharp.web.refusals import JSON
from netsharp.web.uploads import FIELD, MOST_PHOTOS

_LABEL_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_REFUSALS = {
    "400": "The JSON or the form is malformed.",
    "403": "The request names another site as its Host or Origin.",
    "408": "The body came too slowly.",
    "413": "The body is too large.",
    "415": "The body is compressed, or of a type that this model doesn't take.",
    "422": "A row or a file doesn't suit the model, or there are too many.",
}


def openapi_document(model: Model, most_rows: int) -> dict[str, Any]:
    schema, extras = model.schema, possible_extras(model)
    refusals = {status: _response(text, _named("Refusal")) for status, text in _REFUSALS.items()}
    predict = {
        "operationId": "predict",
        "summary": f"Predict for {'photos' if schema.image else 'rows'}",
        "parameters": [
            {"name": name, "in": "query", "schema": x, "description": OPTIONS[name].help}
            for name, x in extras.items()
        ],
        "requestBody": {"required": True, "content": _bodies(schema, most_rows)},
        "responses": {"200": _response("An answer for each, in order.", _named("Answers")), **refusals},
    }
    is_ready = _response("The model is loaded.", _object(status={"type": "string", "enum": ["ok"]}))
    health = {"operationId": "health", "responses": {"200": is_ready, "403": refusals["403"]}}
    schemas = {"Answers": _answers(schema, extras), "Refusal": _object(detail=_TEXT, field=_TEXT)}
    if not (schema.image or schema.takes_tensors):
        schemas["Row"] = RowFormat(schema).json_schema()
    return {
        "openapi": "3.1.0",
        "info": {"title": "netsharp model", "version": netsharp.__version__},
        "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
        "components": {"schemas": schemas},
    }


def _bodies(schema: Schema, most_rows: int) -> dict[str, Any]:
    if schema.takes_tensors:
        inputs = {
            x.name: _list(tensor_schema(x, most_steps=schema.most_steps), maxItems=most_rows)
            for x in schema.inputs
        }
        body = _object(inputs={**_object(**inputs), "additionalProperties": False})
        example = example_body(schema)
        return {JSON: {"schema": body} | ({"example": example} if example else {})}
    description = f"A photo: {FORMAT_NAMES}." if schema.image else "A CSV file in UTF-8."
    file = {"type": "string", "format": "binary", "description": description}
    bodies: dict[str, Any] = {kind: {"schema": file} for kind in media_types(schema)}
    files = _list(file, minItems=1, maxItems=min(MOST_PHOTOS, most_rows)) if schema.image else file
    bodies[FORM] = {"schema": {**_object(**{FIELD: files}), "additionalProperties": False}}
    if not schema.image:
        rows = _object(rows=_list(_named("Row"), maxItems=most_rows))
        bodies[JSON] = {"schema": rows, "example": example_body(schema)}
    return bodies


def _answers(schema: Schema, extras: Container[str]) -> dict[str, Any]:
    if not schema.task:  # JSON has null for a number that is not finite
        rows = {y.name: tensor_schema(y, y.dtype == "float32") for y in schema.given_outputs}
        fields = {"outputs": _object(**{name: _list(row) for name, row in rows.items()})}
    elif schema.classes:
        label = {"type": _LABEL_TYPES[type(schema.classes[0])], "enum": schema.classes}
        fields = {
            "predictions": _list(label),
            schema.per_class: _list(_exactly(len(schema.classes), _NUMBER)),
            "classes": {
                **_exactly(len(schema.classes), label),
                "description": f"The {schema.per_class}' order.",
            },
        }
    else:
        count = schema.target_count
        fields = {"predictions": _list(_NUMBER if count == 1 else _exactly(count, _NUMBER))}
    answers = _object(**fields, notes=_list(_TEXT))
    for y in schema.alarms:
        meaning = "Whether each photo is unlike those of training."
        answers["properties"][y.name] = {
            "type": "array",
            "items": {"type": "boolean"},
            "description": meaning,
        }
    if schema.threshold:
        answers["properties"]["threshold"] = {**_NUMBER, "description": f"It answers with {schema.decision}."}
    if "interval" in extras:
        answers["properties"] |= dict.fromkeys(BOUNDS, fields["predictions"])
    if "explain" in extras:
        reasons = _list(_list(_object(column=_TEXT, effect=_NUMBER)))
        answers["properties"] |= {
            "baselines": _list(_NUMBER),
            "reasons": reasons,
            "other_effects": _list(_NUMBER),
        }
    if schema.image:
        answers["properties"]["files"] = _list(_TEXT, description="The names of a form's files.")
    return answers


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Any, **more: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **more}


def _exactly(count: int, items: Any) -> dict[str, Any]:
    return _list(items, minItems=count, maxItems=count)


def _named(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _response(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {JSON: {"schema": schema}}}
