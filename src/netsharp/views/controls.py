"""How the studio words an option: by the control on its page. The commands that it runs use this too."""

from netsharp.errors import Option, as_flag

_CONTROLS = {
    "label": "Label",
    "task": "Predict",
    "separator": "Separator",
    "header": "Header",
    "decimal": "Decimal mark",
    "date_order": "Date order",
    "sheet": "Sheet",
    "encoding": "Encoding",
}
_ON_THE_DATA_CARD = ("label", "task")
_CHOICES = {
    "classify": "A class",
    "regress": "A number",
    "point": "Point",
    "comma": "Comma",
    "dmy": "Day first",
    "mdy": "Month first",
    "ymd": "Year first",
    "cp1252": "Western (Windows)",
    "utf-16": "Unicode (UTF-16)",
}


def as_control(option: Option) -> str:
    """Name an option by its control. An option that has no control is named as on the command line."""
    if option.name == "ignore":
        return "under Columns" if option.lead else "Columns"
    if option.name in ("number", "category", "date", "text"):
        kind = option.name.capitalize()
        return f"set its kind to {kind}" if option.values else f"the kind {kind}"
    if not (control := _CONTROLS.get(option.name)):
        return as_flag(option)
    if chosen := [_CHOICES[value] for value in map(str, option.values) if value in _CHOICES]:
        control += f" to {' or '.join(chosen)}"
    place = "" if option.name in _ON_THE_DATA_CARD else " under “How the file is written”"
    return f"{'set ' if option.lead or chosen else ''}{control}{place}"
