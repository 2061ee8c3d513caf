"""What the pages point to exists: links, and the commands and files that their sentences name."""

import re
import shlex

import pytest
from manual.pages import PAGES, ROOT, Page
from manual.shell import check_install, check_module, check_tests
from typer.main import get_command

from netsharp.cli.commands import app

COMMANDS = get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def forms_of(parameter):
    return {form for form in (*parameter.opts, *parameter.secondary_opts) if form[0] == "-"}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.path.parent / path).resolve() if path else page.path
    return target.exists() and target.is_relative_to(ROOT) and (not anchor or anchor in Page(target).anchors)


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in page.links if "://" not in link and not resolves(page, link)] == []


@each_page
def test_commands_in_sentences_exist(page):
    for span in page.spans:
        if not (command := re.search(r"^(?:\w+=\S+ )?((?:netsharp|pip|pytest|python -m) .+)", span)):
            continue
        match shlex.split(command[1]):
            case ["netsharp", name, *words] if name != "--help":
                options = {form for parameter in COMMANDS[name].params for form in forms_of(parameter)}
                assert {word for word in words if word[0] == "-"} <= options, span
            case ["pip", *words]:
                check_install(*words)
            case ["pytest", *words]:
                check_tests(*words)
            case ["python", "-m", name, *words] if name != "netsharp":
                check_module(name, *words)


@each_page
def test_named_source_files_exist(page):
    files = [
        path.as_posix()
        for place in ("src", "tests", "examples", "benchmarks")
        for path in (ROOT / place).rglob("*")
    ]
    named = [span for span in page.spans if re.fullmatch(r"[\w/-]+\.py|examples/[\w./-]+\w", span)]
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES} - set(Page(ROOT / "README.md").links) == {"README.md"}


def test_every_command_and_option_is_documented():
    manual = "".join(page.text for page in PAGES)
    assert [
        name for name in COMMANDS if f"`netsharp {name}" not in Page(ROOT / "docs/command-line.md").text
    ] == []
    for command in COMMANDS.values():
        for forms in map(forms_of, command.params):
            assert not forms or any(re.search(rf"{form}\b", manual) for form in forms), forms
