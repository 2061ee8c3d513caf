import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from netsharp.cli import main
from netsharp.errors import Message, NetsharpError, as_flag, reword
from netsharp.options import OPTIONS

SCRIPT = "input In [2];\nhidden H [8] from In all;\noutput Out [3] softmax from H all;\n"
PYTHONS_WORDING = re.compile(
    rf"(?<![\w-])(?:(?:{'|'.join(OPTIONS)})=|(?:{'|'.join(x for x in OPTIONS if '_' in x)})\b(?!\"))"
)


def _format_without_options(message, spec):
    text = str(message)
    assert reword(text, as_flag) == text, f"an f-string dropped the options of {text!r}; use Message"
    return str.__format__(text, spec)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """Three well-separated kinds of pet, a script that fits them, and a model of them."""
    folder = tmp_path_factory.mktemp("pets")
    kinds = np.arange(150) % 3
    points = np.random.default_rng(0).normal(size=(150, 2)) + 9 * np.eye(3, 2)[kinds]
    rows = [
        f"{['cat', 'dog', 'eel'][kind]},{x:.2f},{y:.2f}" for kind, (x, y) in zip(kinds, points, strict=True)
    ]
    (folder / "pets.csv").write_text("\n".join(["label,width,height", *rows[:120], ""]))
    (folder / "more.csv").write_text("\n".join(["label,width,height", *rows[120:], ""]))
    (folder / "pets.nn").write_text(SCRIPT)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=r"^0$"):
        patch.chdir(folder)
        main(["train", "pets.csv", "--net", "pets.nn", "-o", "pets.netsharp"])
    return folder


@pytest.fixture
def folder(originals, tmp_path, monkeypatch):
    """The current folder, with a copy of those files."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    """Runs a command, and fails the test if that names an option as Python would."""

    def run(command):
        capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
            for kind in (Message, NetsharpError):
                patch.setattr(kind, "__format__", _format_without_options, raising=False)
            main(command.split())
        out, err = capsys.readouterr()
        assert not PYTHONS_WORDING.findall(out + err)
        return SimpleNamespace(code=ending.value.code, out=out, err=err)

    return run


@pytest.fixture
def relabel(folder):
    """Write pets.csv again under another name, with other spellings of its labels."""

    def relabel(name, **spellings):
        text = (folder / "pets.csv").read_text()
        for old, new in spellings.items():
            text = text.replace(old, f'"{new}"')
        (folder / name).write_text(text, encoding="utf-8")

    return relabel
