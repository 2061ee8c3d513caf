"""Files under kill -9, a full disk, flipped bits and several writers."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import netsharp as ns
from netsharp.training.checkpoint import read_checkpoint

SETUP = """
import os, signal, sys, warnings
import numpy as np
import netsharp as ns
X = np.random.default_rng(0).normal(size=(64, 300)).astype(np.float32)
net = ns.NeuralNetClassifier("mlp", epochs=2, batch_size=32, random_state=0).fit(X, X[:, 0] > 0)
"""
FORKING = """
for _ in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        work()
    os.waitpid(child, 0)
    print(flush=True)
"""
SAVING = """
net.save("file")
def work():
    while True:
        net.save("file")
"""
CHECKPOINTING = """
def work():
    net.set_params(epochs=10**6, checkpoint="file", checkpoint_seconds=1e-9, resume=True).fit(X, X[:, 0] > 0)
"""


def python(program, folder, **variables):
    command, pipe = [sys.executable, "-c", SETUP + program], subprocess.PIPE
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdin=pipe, stdout=pipe, text=True
    )


@pytest.mark.posix("fork")
@pytest.mark.parametrize("program", [SAVING, CHECKPOINTING], ids=["saving", "checkpointing"])
@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_a_whole_file(program, tmp_path, times):
    path, rng, steps = tmp_path / "file", np.random.default_rng(0), [(0, 0)]
    with python(program + FORKING, tmp_path) as parent:
        for _ in range(times(10, 100)):
            before = path.exists() and path.stat().st_mtime_ns
            print(file=parent.stdin, flush=True)
            child, deadline = int(parent.stdout.readline()), time.monotonic() + 60
            while before == (path.exists() and path.stat().st_mtime_ns) and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            parent.stdout.readline()
            assert ns.load(path).schema.feature_count == 300
            if program is CHECKPOINTING:
                run = read_checkpoint(path).run  # an epoch's end is saved before and after it is scored
                steps.append((run.steps_taken, len(run.history.epochs)))
                assert steps[-1] > steps[-2]


@pytest.mark.posix("a limit on the size of files")
def test_a_full_disk_loses_nothing(tmp_path):
    names = ["model.netsharp", "model.onnx", "model.nn", "model.o"]
    old = (
        "// A trained network, which takes raw features: any scaling is part of it.\n"  # no other is replaced
    )
    for name in names:
        (tmp_path / name).write_text(old)
    program = f"""
import resource
sys.dont_write_bytecode = True  # Python would keep the truncated files
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for name in {names}:
    try:
        net.save(name) if name.endswith("sharp") else net.export(name)
    except ns.NetsharpError as error:
        print(error)
print(net.set_params(batch_size=5, epochs=20).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.8)
"""
    with python(program, tmp_path) as process:
        lines = process.communicate()[0].splitlines()
    assert lines == [*(f"cannot write {name}: File too large" for name in names), "True"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(names, old)


@pytest.mark.slow
def test_the_cache_changes_nothing_but_the_time(tmp_path, times):
    cache = tmp_path / "cache"

    def answers(count=1, folder=cache):
        program = "print(net.predict_proba(X).tobytes().hex())"
        processes = [python(program, tmp_path, NETSHARP_CACHE_DIR=str(folder)) for _ in range(count)]
        return {process.communicate()[0] for process in processes}

    expected = answers(times(3, 16))  # they write the same entries at once
    assert len(expected) == 1 and "" not in expected
    assert os.name == "nt" or not (cache / "code").stat().st_mode & 0o077
    for number, entry in enumerate((cache / "code").iterdir()):
        content = entry.read_bytes()
        entry.write_bytes(content[: len(content) // 2] if number % 2 else content[:-99] + b"!" * 99)
    assert answers() == expected
    assert answers(folder=entry / "cache") == expected  # not even root can make a folder in a file


@pytest.fixture(scope="module", params=["network", "neighbours"])
def saved(request, tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    net = "input X [3]; hidden H [4] from X all; output Y auto from H all;"
    learner = (
        ns.NeuralNetClassifier(net, epochs=1) if request.param == "network" else ns.KNeighborsClassifier()
    )
    path = tmp_path_factory.mktemp("saved") / "model.netsharp"
    learner.fit(rows, np.where(rows[:, 0] > 0, "yes", "no")).save(path)
    return path, rows


def test_every_truncation_is_refused(saved, tmp_path, times):
    content = saved[0].read_bytes()
    for length in range(0, len(content), times(23, 1)):
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(ns.NetsharpError):
            ns.load(tmp_path / "cut")


@pytest.mark.slow
def test_a_flipped_bit_is_refused_or_changes_nothing(saved, tmp_path, times):
    """Nothing changes where it turns one kind of space into another, or renames the seal itself."""
    (path, rows), harmless = saved, 0
    content, expected = path.read_bytes(), ns.load(path).answers(rows)
    bits = range(0, 8 * len(content), times(37, 1))
    for bit in bits:
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        (tmp_path / "flipped").write_bytes(flipped)
        try:
            model = ns.load(tmp_path / "flipped")
        except ns.NetsharpError:
            continue
        np.testing.assert_equal(model.answers(rows), expected)
        harmless += 1
    assert harmless < 0.01 * len(bits)
