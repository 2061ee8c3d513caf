"""The C# class, in a real program."""

import datetime as dt
import json
import os
import shutil
import subprocess

import pytest
from exports import native_cases
from exports.native_cases import Case, perceptron

from netsharp.model.exports.native.csharp import class_name
from netsharp.model.exports.native.interface import Interface
from netsharp.model.exports.native.names import csharp_names

PROJECT = """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>
<OutputType>Exe</OutputType><TargetFramework>net{version}.0</TargetFramework><UseAppHost>false</UseAppHost>
<Nullable>enable</Nullable><TreatWarningsAsErrors>true</TreatWarningsAsErrors>
<InvariantGlobalization>true</InvariantGlobalization>
</PropertyGroup>
<ItemGroup><None Update="*.so" CopyToOutputDirectory="PreserveNewest" /></ItemGroup></Project>"""
NO_PACKAGES = "<configuration><packageSources><clear/></packageSources></configuration>"
PROGRAM = """
using System;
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


@pytest.fixture
def dotnet(tmp_path):
    program = shutil.which("dotnet", path=os.environ.get("DOTNET_ROOT")) or shutil.which("dotnet")
    if not program:
        pytest.skip("needs the .NET SDK, on PATH or in DOTNET_ROOT")
    quiet = [
        "CLI_TELEMETRY_OPTOUT",
        "NOLOGO",
        "CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE",
        "SYSTEM_GLOBALIZATION_INVARIANT",
    ]
    settings = {f"DOTNET_{name}": "true" for name in quiet}
    settings |= {"DOTNET_CLI_HOME": str(tmp_path / ".home"), "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false"}

    def run(*arguments, **more):
        environment = os.environ | settings | more
        done = subprocess.run(
            [program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_csharp_program_predicts_the_same(tmp_path, dotnet):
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
    (tmp_path / "Program.cs").write_text(PROGRAM + "".join(f"Show(() => {x});\n" for x in calls), "utf-8")
    (tmp_path / "app.csproj").write_text(PROJECT.format(version=dotnet("--version").split(".")[0]))
    (tmp_path / "nuget.config").write_text(NO_PACKAGES)
    dotnet("build", "-o", "out", "--disable-build-servers")

    for with_avx2 in "10":
        answers = map(json.loads, dotnet("out/app.dll", DOTNET_EnableAVX2=with_avx2).splitlines())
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
