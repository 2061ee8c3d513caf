"""The native runner among threads, processes, interrupts and a faulty cache."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_networks import dense, labelled_rows, row_losses

from netsharp import graph as g
from netsharp.backends.native import NativeRunner, compile
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.request import Request
from netsharp.backends.native.runtime import cache, executable
from netsharp.errors import ShapeError
from netsharp.llvm import cache as disk_cache
from netsharp.llvm import pacing, pool
from netsharp.llvm.target import host
from netsharp.nn.update_rules import AdamW
from netsharp.training.step import STEP, training_step

DATA = labelled_rows(np.random.default_rng(0), 3000, 200, 5)
START = {}
HIDDEN = g.relu(dense(g.batch_input("x", (200,)), "hidden", 96, START, np.random.default_rng(1)))
LOGITS = dense(HIDDEN, "last", 5, START, np.random.default_rng(2))
TRAINING = training_step(row_losses(g.softmax_cross_entropy, LOGITS), AdamW(), g.constant(0.01))
DOUBLING = g.Program({"y": g.batch_input("x", (3,)) * 2})


def trained_weights(_=None):
    trainer = NativeRunner(TRAINING, START, 32)
    trainer.run(DATA)
    return trainer.read(["hidden/weight"])["hidden/weight"]


def test_training_repeats_to_the_bit_even_from_several_threads_at_once():
    first = trained_weights()
    with ThreadPoolExecutor(4) as threads:
        assert all(np.array_equal(first, again) for again in threads.map(trained_weights, range(8)))


def test_one_runner_predicts_from_eight_threads():
    predictor = NativeRunner(g.Program({"logits": LOGITS}), START, 64)
    expected = predictor.run(DATA)["logits"]
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda step: predictor.run(DATA, np.arange(0, 3000, step)), range(1, 33))
        assert all(np.array_equal(a["logits"], expected[::step]) for step, a in enumerate(answers, 1))


@pytest.mark.posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_trains_after_its_parent_has():
    expected = trained_weights()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(trained_weights(), expected)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_threads_that_fell_asleep_wake_up_and_use_no_time_meanwhile():
    expected, started = trained_weights(), time.process_time()
    time.sleep(0.2)
    assert time.process_time() - started < 0.1
    assert np.array_equal(trained_weights(), expected)


def test_a_loop_over_batches_in_python_gives_the_same_bits_as_one_call():
    trainer = NativeRunner(TRAINING, START, 32)
    for start in range(0, 3000, 32):
        trainer.run({name: rows[start : start + 32] for name, rows in DATA.items()})
    assert np.array_equal(trainer.read(["hidden/weight"])["hidden/weight"], trained_weights())


def test_new_weights_reach_what_was_prepared_from_them_for_one_row_and_for_many():
    program = g.Program({"y": g.batch_input("x", (3,)) * g.exp(g.state("w", (3,)))})
    assert compile.generate(Request(program, 4, 1, (), host(), prepares=True))[0].prepared_from == ["w"]
    scaler = NativeRunner(program, {}, 4)
    for w in (0, 1, 2):
        for rows in (1, 5):
            np.testing.assert_allclose(scaler.run({"x": np.ones((rows, 3))})["y"], np.exp(w), 1e-6)
        scaler.write({"w": w + 1})


def test_training_goes_on_alone_when_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    expected = trained_weights()
    monkeypatch.setattr(executable, "shared_pool", pool.Pool)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.array_equal(trained_weights(), expected)


def test_threads_that_start_together_get_one_pool():
    script = """
import time
from concurrent.futures import ThreadPoolExecutor
from netsharp.llvm import pool

pool.Pool = lambda: time.sleep(0.1) or object()
pools = list(ThreadPoolExecutor(4).map(lambda _: pool.shared_pool(), range(4)))
print(len(set(pools)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_a_long_run_returns_to_python_between_whole_batches(monkeypatch):
    monkeypatch.setattr(pacing, "SECONDS_PER_CALL", 1e-9)
    trainer, heard = NativeRunner(TRAINING, START, 32), []
    trainer.run(DATA, progress=heard.append)
    assert len(heard) > 1
    assert heard[-1] == 3000
    assert all(rows % 32 == 0 for rows in heard[:-1])
    assert trainer.read([STEP])[STEP] == 94
    assert np.array_equal(trainer.read(["hidden/weight"])["hidden/weight"], trained_weights())


@pytest.mark.parametrize("step", [4e-6, 0.02])
def test_the_faster_of_a_team_and_one_thread_does_nearly_all_the_work(step):
    pace = pacing.Pace(step, has_team=True)
    for team_slowdown in (0.5, 3, 0.5):
        seconds = {True: 0.0, False: 0.0}
        while sum(seconds.values()) < 60:
            batches = pace.batches()
            took = batches * step * (team_slowdown if pace.together else 1)
            seconds[pace.together] += took
            pace.record(batches, took)
        assert seconds[team_slowdown < 1] > 50


def test_a_pause_during_a_trial_does_not_keep_a_team_apart_for_long():
    pace, pause, alone = pacing.Pace(1e-3, has_team=True), 600, 0.0
    for slowdown in [3] * 20 + [0.5] * 3000:
        batches = pace.batches()
        took = batches * 1e-3 * (slowdown if pace.together else 1)
        if slowdown < 1 and not pace.together:
            alone += took
        elif slowdown < 1:
            took, pause = took + pause, 0
        pace.record(batches, took)
    assert not pause and alone < 30


def test_neither_a_cold_first_batch_nor_a_short_one_breaks_a_team_up():
    pace = pacing.Pace(0.03, has_team=True)
    for batches, seconds in ((1, 0.2), (2, 0.06), (0.1, 0.02), (2, 0.06)):
        pace.record(batches, seconds)
        assert pace.together


def test_a_team_that_is_far_slower_than_expected_is_questioned_at_once():
    pace = pacing.Pace(1e-5, has_team=True)
    pace.record(pace.batches(), pace.batches() * 1e-4)
    assert not pace.together


def test_denormals_are_flushed_inside_and_only_inside():
    tiny = np.full((1, 3), 1e-40, np.float32)
    assert not NativeRunner(DOUBLING, {}, 4).run({"x": tiny})["y"].any()
    assert (tiny * 2).all()


def test_inputs_of_any_layout_and_no_rows_work():
    doubler, x = NativeRunner(DOUBLING, {}, 4), np.arange(60.0).reshape(10, 6)
    for array in (x[::2, ::2], np.asfortranarray(x[:, :3]), x[:, :3].astype(np.int64), x[:0, :3]):
        assert np.array_equal(doubler.run({"x": array})["y"], array * 2)


@pytest.mark.parametrize(("columns", "order"), [(4, None), (3, [5]), (3, [-1]), (3, [[0]])])
def test_what_would_read_outside_the_data_is_refused(columns, order):
    with pytest.raises(ShapeError):
        NativeRunner(DOUBLING, {}, 4).run({"x": np.zeros((5, columns))}, order and np.array(order))


class TestCache:
    request = Request(DOUBLING, 4, 1, (), host())

    @pytest.fixture(autouse=True)
    def count_compiles(self, monkeypatch, tmp_path):
        self.compiles, self.folder, real = [], tmp_path / "code", compile.compile_program
        monkeypatch.setenv("NETSHARP_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(compile, "compile_program", lambda r: self.compiles.append(r) or real(r))

    def fetch(self, key="key"):
        return cache.compiled(self.request, key)

    def test_a_second_request_is_read_from_disk(self):
        assert self.fetch() == self.fetch()
        assert len(self.compiles) == 1

    @pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-1] + b"\x55"])
    def test_a_damaged_entry_is_rebuilt(self, damage):
        expected = self.fetch()
        (entry,) = self.folder.iterdir()
        entry.write_bytes(damage(entry.read_bytes()))
        assert self.fetch() == self.fetch() == expected
        assert len(self.compiles) == 2

    def test_a_folder_that_cannot_be_made_costs_only_time(self):
        self.folder.write_text("a file is in the way")
        assert self.fetch() == self.fetch()
        assert len(self.compiles) == 2

    @pytest.mark.posix("modes")
    def test_a_folder_that_others_can_write_to_is_not_trusted(self):
        self.fetch()
        assert self.folder.stat().st_mode & 0o777 == 0o700
        self.folder.chmod(0o777)
        self.fetch()
        assert len(self.compiles) == 2

    def test_the_least_recently_used_entries_go_first(self, monkeypatch):
        for age, key in enumerate(["kept", "dropped"]):
            self.fetch(key)
            (entry,) = self.folder.glob(f"{key}.*")
            os.utime(entry, (age, age))
        monkeypatch.setattr(disk_cache, "MAX_DISK_BYTES", 2 * entry.stat().st_size)
        self.fetch("kept")
        self.fetch("new")
        assert {path.stem for path in self.folder.iterdir()} == {"kept", "new"}

    def test_all_that_changes_the_code_changes_the_key(self):
        other = g.Program({"y": g.batch_input("x", (3,)) * 3})
        requests = [(DOUBLING, 4, 1, ()), (other, 4, 1, ()), (DOUBLING, 5, 1, ()), (DOUBLING, 4, 2, ())]
        requests.append((DOUBLING, 4, 1, ("x",)))
        keys = {Request(*request, host()).key() for request in requests}
        keys.add(Request(*requests[0], host(), heuristics=Heuristics(chunk_bytes=1)).key())
        assert len(keys) == len(requests) + 1
