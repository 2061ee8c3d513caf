"""Builds and runs a C# program, with no package and no network."""

import os
import shutil
import subprocess

import pytest

_PROJECT = """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>
<OutputType>Exe</OutputType><TargetFramework>net{version}.0</TargetFramework><UseAppHost>false</UseAppHost>
<Nullable>enable</Nullable><TreatWarningsAsErrors>true</TreatWarningsAsErrors>
<InvariantGlobalization>true</InvariantGlobalization>
</PropertyGroup>{items}</Project>"""
_NO_PACKAGES = "<configuration><packageSources><clear/></packageSources></configuration>"
_QUIET = [
    "CLI_TELEMETRY_OPTOUT",
    "NOLOGO",
    "CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE",
    "SYSTEM_GLOBALIZATION_INVARIANT",
]


class Project:
    def __init__(self, folder):
        self._folder = folder
        self._program = shutil.which("dotnet", path=os.environ.get("DOTNET_ROOT")) or shutil.which("dotnet")
        if not self._program:
            pytest.skip("needs the .NET SDK, on PATH or in DOTNET_ROOT")

    def build(self, statements, items):
        """With the classes that are in the folder."""
        version = self._dotnet("--version").split(".")[0]
        (self._folder / "Program.cs").write_text(f"using System;\n{statements}", "utf-8")
        (self._folder / "app.csproj").write_text(_PROJECT.format(version=version, items=items))
        (self._folder / "nuget.config").write_text(_NO_PACKAGES)
        self._dotnet("build", "-o", "out", "--disable-build-servers")

    def run(self, **variables):
        return self._dotnet("out/app.dll", **variables)

    def _dotnet(self, *arguments, **variables):
        variables |= {f"DOTNET_{name}": "true" for name in _QUIET}
        variables |= {
            "DOTNET_CLI_HOME": str(self._folder / ".home"),
            "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
        }
        command, environment = [self._program, *arguments], os.environ | variables
        done = subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
