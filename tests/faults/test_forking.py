"""The interpreter that makes calls for a forked child."""

import os
import signal
import subprocess
import sys
import types

import psutil
import pytest

from netsharp import forking
from netsharp.errors import NetsharpError


@pytest.fixture
def call():
    helper = forking.Helper()
    yield lambda function, *arguments: helper.call((function, arguments, {}))
    if helper._process:
        with helper._process:
            pass


def test_what_cannot_be_sent_is_explained(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    module.Colour = type("Colour", (str,), {"__module__": "only_here"})
    first = call(os.getpid)
    for cell in (lambda: None, module.Colour("red")):
        with pytest.raises(NetsharpError, match="as plain text"):
            call(len, [cell, bytes(10**6)])
    assert call(os.getpid) == first


def test_one_that_has_ended_is_replaced(call):
    with pytest.raises(ChildProcessError, match="has ended"):
        call(os._exit, 1)
    idle = psutil.Process(call(os.getpid))
    idle.kill()
    idle.wait(10)
    assert call(abs, -2) == 2


@pytest.mark.posix("SIGUSR1")
def test_an_interrupted_call_leaves_no_process_and_no_answer(call):
    first, usual = call(os.getpid), signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            call(os.kill, os.getpid(), signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert not psutil.pid_exists(first)
    assert call(abs, -2) == 2


@pytest.mark.linux("fork, and /proc")
@pytest.mark.parametrize("first", ["netsharp", "sys"])
@pytest.mark.slow
def test_a_fork_before_anything_of_netsharps_is_used(first):
    program = f"""
import os, signal, {first}, polars as pl

table = pl.DataFrame(dict(size=[1.5, 2.5, 3.5] * 100, kind=["red", "grey", "tan"] * 100))
table.group_by("kind").len()
if not os.fork():
    signal.alarm(60)
    import netsharp as ns
    print(*ns.LogisticRegression().fit(table, [0, 1, 2] * 100).predict(table[:3]))
else:
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0 1 2\n"
