"""What a model takes and gives, in the user's terms."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from netsharp.graph.node import require

Task: TypeAlias = Literal["classify", "regress"]
Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Schema:
    task: Task
    feature_count: int
    classes: tuple[Label, ...] = ()
    """As the training data spelled them, in the order of the probabilities. Empty for regression."""
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    classes_assumed: bool = False
    """A script named no classes, so the numbers of its output nodes stand in for them."""

    @property
    def sizes(self) -> dict[str, int]:
        """What a script is lowered for."""
        answers = {"classes": len(self.classes)} if self.classes else {"targets": 1}
        return {"features": self.feature_count, **answers}


def schema_to_json(schema: Schema) -> dict[str, Any]:
    assumed = {"assumed": True} if schema.classes_assumed else {}
    return {
        "task": schema.task,
        "label": {"name": schema.label_name, "classes": schema.classes, **assumed},
        "features": {"count": schema.feature_count, "names": schema.feature_names},
    }


def schema_from_json(stored: Any) -> Schema:
    """Raises ShapeError, with the reason, for what `schema_to_json` could not have written."""
    task, features, label = json_field(stored, "task", str), stored.get("features"), stored.get("label")
    count, names = json_field(features, "count", int), json_field(features, "names", list, type(None))
    classes = json_field(label, "classes", list)
    require(task in ("classify", "regress"), f"there is no task {task!r}")
    require(len(classes) >= 2 if task == "classify" else not classes, "its classes don't suit its task")
    kinds = {type(name) for name in classes}
    require(len(kinds) <= 1 and kinds <= {str, int, float, bool}, "its classes are not of one plain type")
    require(len(set(classes)) == len(classes), "it lists a class twice")
    if names is not None:
        named = all(type(name) is str for name in names) and len(names) == len(set(names)) == count
        require(named, "it doesn't have one name for each feature")
        names = tuple(names)
    label_name = json_field(label, "name", str, type(None))
    return Schema(task, count, tuple(classes), names, label_name, label.get("assumed") is True)


def json_field(parent: Any, key: str, *kinds: type) -> Any:
    require(
        type(parent) is dict and type(parent.get(key)) in kinds, f'"{key}" is missing or of the wrong type'
    )
    return parent.get(key)
