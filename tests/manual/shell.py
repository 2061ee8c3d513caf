"""Carries out the manual's commands. A program with no treatment here fails its page.

| Program | Treatment |
|---|---|
| netsharp | runs in this process; `--device cuda` becomes `torch-cpu`, on which `train` takes one epoch |
| netsharp serve, studio | start on a free port, and are stopped at the end of the page |
| curl | runs against that server, or against one of a photo model if it sends photos |
| torchrun | its options are parsed, and the command runs as one process; cli/test_ranks.py has real ranks |
| python | an example runs, unless it needs all of MNIST; a benchmark must exist, and have the options |
| pip | must install this folder, with extras that exist; .ci/run does the installing |
| pytest | its paths must exist |
| cd, npm | the scripts must exist; tests/web checks that the built pages are those of their source |
| cc, mkdir, ./program | run |
"""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from unittest.mock import patch

import httpx
import pytest
from manual.pages import ROOT
from manual.stand_ins import provide

from netsharp.cli import main

ADDRESS = "http://127.0.0.1:8000"
_RUN_ON_MNIST_BY = {
    "accord_ladder.py": "tests/estimators/test_examples.py",
    "cntk_digits.py": "tests/cntk_api/test_examples.py",
}


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    commands = (shlex.split(part, comments=True) for line in lines for part in line.split(" && "))
    return [command for command in commands if command]


def output_of(*command):
    if "/" not in command[0] and not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_install(*arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    found = re.fullmatch(r"install (?:-e )?\.(?:\[(.+)\])?", " ".join(arguments))
    assert found, "netsharp is installed from its folder"
    assert not found[1] or set(found[1].split(",")) <= set(project["optional-dependencies"])


def check_module(name, *arguments):
    """The benchmarks take minutes, and import peers that the tests don't install."""
    stem = name.replace(".", "/")
    sources = [*ROOT.glob(f"{stem}.py"), *ROOT.glob(f"{stem}/*.py"), *ROOT.glob(f"tests/{stem}.py")]
    sources += ROOT.glob(f"src/{stem}/__main__.py")
    text = "".join(source.read_text("utf-8") for source in sources)
    assert text, f"there is no module {name}"
    assert [
        word for word in arguments if word[:2] == "--" and word != "--help" and f'"{word}"' not in text
    ] == []


def check_tests(*arguments):
    assert [path for path in arguments if "/" in path and not (ROOT / path).exists()] == []


def _without_a_gpu(arguments):
    changed = ["torch-cpu" if word.startswith("cuda") else word for word in arguments]
    is_slow = "torch-cpu" in changed and changed[0] == "train"
    return [*changed, "--epochs", "1"] if is_slow else changed


class Shell(ExitStack):
    """In the current folder. Leaving it stops the servers."""

    def __init__(self):
        super().__init__()
        self._url = self._photo_url = None
        self._source_folder = ROOT

    def run(self, command):
        program, *arguments = command
        provide(" ".join(command), Path.cwd())
        if program in ("cc", "mkdir") or program.startswith("./"):
            return output_of(*command)
        checks = {"pip": check_install, "pytest": check_tests}
        treatment = checks.get(program) or getattr(self, f"_{program}", None)
        assert treatment, f"{__file__} has no treatment for {program}"
        return treatment(*arguments)

    def readdressed(self, text):
        """So that a request reaches the page's own server, and never whatever else has that port."""
        assert set(re.findall(r"https?://[^/\s\"']+", text)) <= ({ADDRESS} if self._url else set())
        return text.replace(ADDRESS, self._url) if self._url else text

    def _netsharp(self, *arguments):
        if arguments[0] == "studio":
            self._start(*arguments, "--folder", "studio")
        elif arguments[0] == "serve":
            self._url = self._start(*arguments)
        else:
            printed = TextIOWrapper(BytesIO(), "utf-8", write_through=True)
            with redirect_stdout(printed), pytest.raises(SystemExit, match=r"^0$"):
                main(_without_a_gpu(arguments))
            return printed.buffer.getvalue().decode()
        return None

    def _start(self, *arguments):
        command = [sys.executable, "-m", "netsharp", *arguments, "--port", "0"]
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(process.kill)
        said = ""
        while not (url := re.search(r"http://127\.0\.0\.1:\d+\S*", said)):
            said += (line := process.stderr.readline())
            assert line, said
        httpx.get(url[0], timeout=60, trust_env=False, follow_redirects=True).raise_for_status()
        return url[0]

    def _curl(self, *arguments):
        arguments = [self.readdressed(word) for word in arguments]
        if any(word.endswith((".jpg", ".heic")) for word in arguments):
            provide("pets.netsharp", Path.cwd())
            self._photo_url = self._photo_url or self._start("serve", "pets.netsharp")
            arguments = [word.replace(self._url, self._photo_url) for word in arguments]
        return output_of("curl", "--disable", "--noproxy", "*", "--fail-with-body", *arguments)

    def _torchrun(self, *arguments):
        from torch.distributed.run import get_args_parser

        options = get_args_parser().parse_args(arguments)
        assert (options.module, options.training_script) == (True, "netsharp")
        return self._netsharp(*options.training_script_args)

    def _python(self, script, *arguments):
        if script == "-m":
            check_module(*arguments)
        elif test := _RUN_ON_MNIST_BY.get(Path(script).name):
            assert Path(script).is_file() and Path(script).name in (ROOT / test).read_text("utf-8")
        else:
            with patch("sys.argv", [script, *arguments]):
                runpy.run_path(script, run_name="__main__")

    def _cd(self, folder):
        self._source_folder = ROOT / folder

    def _npm(self, *arguments):
        scripts = json.loads((self._source_folder / "package.json").read_text("utf-8"))["scripts"]
        assert arguments in [("ci",), *(("run", script) for script in scripts)]
