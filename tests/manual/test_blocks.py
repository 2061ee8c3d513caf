"""Each page is followed from top to bottom, in a folder of its own. A block in a new language fails it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from dotnet_projects import Project
from manual.pages import PAGES
from manual.shell import Shell, commands_in, output_of
from manual.stand_ins import provide

import netsharp as ns
from netsharp import brainscript

pytestmark = pytest.mark.slow
NEEDS_A_NUGET_PACKAGE = "using Microsoft.ML.OnnxRuntime;"


class Reader:
    """Has a method for each language."""

    def __init__(self, page, shell):
        self._page, self._shell, self._variables = page, shell, {}
        self._project_items = self._reply = ""

    def follow(self, block):
        assert hasattr(self, block.language), f"name the block's language, or treat it in {__file__}"
        if block.language not in ("sh", "console", "text", "netsharp"):
            provide(block.text, Path.cwd())
        getattr(self, block.language)(block)

    def sh(self, block):
        for command in commands_in(block.text):
            self._reply = self._shell.run(command)

    def console(self, block):
        """The figures are those of other data, so only the first line of the output must match."""
        prompt, first_line, *_ = block.text.splitlines()
        (command,) = commands_in(prompt.removeprefix("$ "))
        assert self._shell.run(command).splitlines()[0] == first_line

    def json(self, block):
        """The reply to the last command."""
        assert json.loads(block.text).keys() == json.loads(self._reply).keys()

    def python(self, block):
        source = "\n" * block.line + self._shell.readdressed(block.text)
        exec(compile(source, self._page.path, "exec"), self._variables)

    def netsharp(self, block):
        """netsharp_language/test_manual.py also checks what the scripts' comments claim."""
        ns.parse(block.text)

    def cntk(self, block):
        Path("page.cntk").write_text(block.text, "utf-8")
        brainscript.run("page.cntk")

    def c(self, block):
        Path("main.c").write_text(block.text, "utf-8")
        output_of("cc", "-c", "-Wall", "-Werror", "main.c")

    def xml(self, block):
        self._project_items = block.text

    def csharp(self, block):
        if NEEDS_A_NUGET_PACKAGE in block.text:
            assert "The tests don't build this snippet" in self._page.text
            return
        project = Project(folder := Path("project").absolute())
        folder.mkdir()
        for path in [*Path().glob("*.cs"), *Path().glob("*.so")]:
            shutil.copy(path, folder)
        project.build(block.text, self._project_items)
        assert project.run()

    def js(self, block):
        assert output_of("node", "--eval", block.text)

    def text(self, block):
        """Output, a diagram or data."""


def case_for(page):
    uses_tools = any(
        block.language in ("c", "csharp", "js") or re.search(r"(?m)^(cc|curl|mkdir) ", block.text)
        for block in page.blocks
    )
    marks = [pytest.mark.linux("its compilers and its shell's tools")] * uses_tools
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [case_for(page) for page in PAGES if page.blocks])
def test_a_page_can_be_followed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Shell() as shell:
        reader = Reader(page, shell)
        for block in page.blocks:
            print(f"{page.name}:{block.line}")
            reader.follow(block)
