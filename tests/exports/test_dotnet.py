"""The C# class, in a real program."""

import datetime as dt
import json

import pytest
from dotnet_projects import Project
from exports import native_cases
from exports.native_cases import Case, perceptron

from netsharp.model.export.native.csharp import class_name
from netsharp.model.export.native.interface import Interface, csharp_names

pytestmark = pytest.mark.slow
LIBRARIES = '<ItemGroup><None Update="*.so" CopyToOutputDirectory="PreserveNewest" /></ItemGroup>'
PROGRAM = """
void Show(Func<object> answer)
{
    object shown;
    try { shown = answer(); } catch (Exception error) { shown = error.GetType().Name; }
    Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(shown));
}
"""
MISTAKES = {
    "Values1Model.Predict(new float[3])": "ArgumentException",
    "TableModel.Predict(new TableModel.Row { Age = float.PositiveInfinity })": "ArgumentException",
    "CnnModel.Predict(new byte[11], 2, 2)": "ArgumentException",
    "CnnModel.Predict(new byte[12], 2, 2, 5)": "ArgumentException",
    "CnnModel.Predict(new byte[12], 0, 0)": "ArgumentException",
    "StaleModel.Predict(new float[2])": "InvalidOperationException",
}


def literal(cell, holds="float"):
    if isinstance(cell, dt.datetime):
        return f"new DateTime{cell.timetuple()[:6]}"
    if isinstance(cell, dt.time):
        return f"new TimeSpan{cell.hour, cell.minute, cell.second}"
    return json.dumps(cell) + "f" * (isinstance(cell, float) and holds == "float")


def call(case, row):
    interface = Interface(case.name, case.model.schema)
    if case.model.schema.image:
        arguments = f"new byte[] {{ {', '.join(map(str, row.ravel()))} }}, {row.shape[1]}, {len(row)}"
    elif interface.fields:
        names = csharp_names((field.name for field in interface.fields), ["Row"])
        cells = zip(names, row, interface.fields, strict=True)
        arguments = (
            f"new() {{ {', '.join(f'{name} = {literal(x, field.holds)}' for name, x, field in cells)} }}"
        )
    else:
        arguments = f"new float[] {{ {', '.join(map(literal, row))} }}"
    return f"{class_name(interface)}.Predict({arguments})"


@pytest.mark.linux("the .NET SDK")
def test_a_csharp_program_predicts_the_same(tmp_path):
    project = Project(tmp_path)
    labelled = [
        Case(name, perceptron((2, 2), classes), [[0.5, -1.0], [-3.0, 2.0]])
        for name, classes in {"truth": (False, True), "halves": (0.5, 1e22)}.items()
    ]
    cases = [*native_cases.all_cases(), *labelled]
    for case in cases:
        case.model.export(tmp_path / f"{case.name}.so")
    perceptron((2, 1)).export(tmp_path / "stale.so")
    stale = (tmp_path / "stale.cs").read_bytes()
    perceptron((3, 1)).export(tmp_path / "stale.so")
    (tmp_path / "stale.cs").write_bytes(stale)
    calls = [*(call(case, row) for case in cases for row in case.rows), *MISTAKES]
    project.build(PROGRAM + "".join(f"Show(() => {x});\n" for x in calls), LIBRARIES)

    for with_avx2 in "10":
        answers = map(json.loads, project.run(DOTNET_EnableAVX2=with_avx2).splitlines())
        for case in cases:
            own, classes = [next(answers) for _ in case.rows], case.model.schema.classes
            if classes:
                case.assert_answers(
                    [classes.index(x["Label"]) for x in own],
                    [x[case.model.schema.per_class.title()] for x in own],
                )
            else:
                case.assert_answers([0] * len(own), own)
        assert list(answers) == list(MISTAKES.values())
