"""Costs only choose between schedules: every choice is right, and stays inside its memory."""

import platform
import random
from dataclasses import dataclass, replace
from mmap import PAGESIZE

import numpy as np
import pytest
from guard_pages import fenced, fenced_copy, with_fences
from random_graphs import KINDS, Case, assert_native_matches_reference, pick, random_case, results
from random_networks import dense, random_convolutional, random_grouped, random_perceptron, random_transformer

from netsharp import graph as g
from netsharp.backends.native import NativeRunner, compile
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.lower import winograd
from netsharp.backends.native.runtime import cache, executable
from netsharp.backends.native.schedule import memory_planning
from netsharp.llvm import jit
from netsharp.llvm.abi import ENTRY
from netsharp.llvm.pool import Pool
from netsharp.llvm.target import Target, host
from netsharp.nn.shapes import take

STEP = g.state("step")
"""Only a program that changes some state is split among threads."""
NEW_LAUNCHER = executable.Executable._new_launcher


def runnable_targets():
    narrower = [Target(host().triple, "x86-64", ""), Target(host().triple, "haswell", "+avx,+avx2,+fma")]
    return [host(), *(t for t in narrower if platform.machine() == "x86_64" and t.lanes < host().lanes)]


@dataclass(frozen=True)
class Arbitrary(Heuristics):
    """Takes the listed decisions at random."""

    seed: int = 0
    decisions: tuple[str, ...] = ()

    def choose(self, decision, subject, best, options):
        if decision not in self.decisions:
            return best
        return random.Random(f"{self.seed} {decision} {subject}").choice(list(options()) or [best])


def arbitrary_schedule(seed, *decisions):
    """Options for a runner whose scheduler chooses at random."""
    choices = random.Random(seed)
    decisions += ("parallelisation", "tile width")
    decisions += ("winograd",) * (choices.random() < 0.3)
    decisions += ("rows last", "packing", "data parallel", "sum by lines", "pad round") * (
        choices.random() < 0.5
    )
    heuristics = Arbitrary(
        seed=seed,
        decisions=decisions,
        chunk_bytes=choices.choice([1, 1, 20_000, 2**30]),
        least_terms_by_rows=choices.choice([2, 16]),
        expressions_worth_a_branch=choices.choice([0, 12]),
        cycles_worth_partial_sums=0,
        uses_every_thread=True,
    )
    if choices.random() < 0.5:  # treat every buffer as too large for the cache
        limits = ("cached_lines", "cached_weights", "least_reused_bytes", "large_row", "large_buffer")
        heuristics = replace(heuristics, weights_to_a_row=choices.choice([0, 1]), **dict.fromkeys(limits, 0))
    threads, target = choices.choice([1, 2, 2, 3, 5, 16]), choices.choice(runnable_targets())
    heuristics = replace(
        heuristics, chunk_to_weights=choices.choice([0, 2]), small_stage=choices.choice([0, 99])
    )
    return {"threads": threads, "target": target, "heuristics": heuristics}


def poison_memory(patch, at_end):
    """The state lies beside a page that can't be touched, and any use of padding in the scratch gives NaN."""

    def load_afresh(request):
        manifest, code = compile.compile_program(request)
        return manifest, jit.LoadedCode(code, request.target)

    def poisoned_launcher(self, workers):
        launcher = NEW_LAUNCHER(self, workers)[1]
        launcher.memory[1][:] = 0xFF
        return 0, launcher

    patch.setattr(cache, "load", load_afresh)
    patch.setattr(executable, "allocate", lambda size: fenced(size, at_end))
    patch.setattr(executable.Executable, "_new_launcher", poisoned_launcher)


def fence_every_buffer(patch, at_end):
    """In place of the plan's packing, each buffer gets pages of its own between two that can't be touched."""
    fences, plan_memory = {}, compile.plan_memory

    class Fencing:
        def __init__(self):
            self.size, self.fences = PAGESIZE, [0]
            arenas.append(self)

        def take(self, size, first, last):
            start, room = self.size, -(-size // PAGESIZE) * PAGESIZE
            self.fences.append(start + room)
            self.size += room + PAGESIZE
            return start + (room - size) * at_end

    def planned(schedule, request):
        arenas.clear()
        plan = plan_memory(schedule, request)
        state, shared, private = arenas
        copies = [shared.size + part * private.size for part in range(schedule.parts)]
        fences["state"] = state.fences
        fences["scratch"] = shared.fences + [start + fence for start in copies for fence in private.fences]
        return plan

    def allocated(size):
        return with_fences(size, fences["state"] if size else [])

    def launcher(self, workers):
        size, copies = self.manifest.scratch_bytes, workers if self.manifest.independent_rows else 1
        scratch = with_fences(
            size * copies, [n * size + at for n in range(copies) for at in fences["scratch"]]
        )
        each = size * self.manifest.independent_rows
        return 0, self._pool.launcher(self._code.address(ENTRY), self._memory, scratch, each)

    arenas = []
    patch.setattr(memory_planning, "_Allocator", Fencing)
    patch.setattr(compile, "plan_memory", planned)
    patch.setattr(executable, "allocate", allocated)
    patch.setattr(executable.Executable, "_new_launcher", launcher)


def check(case, seed, patch, *decisions):
    inputs = {name: fenced_copy(array, seed % 2) for name, array in case.inputs.items()}
    options = arbitrary_schedule(seed, *decisions)
    poison_memory(patch, seed % 2)
    if seed % 4 < 2:  # the others try the plan's own packing
        fence_every_buffer(patch, seed % 2)
    assert_native_matches_reference(*case._replace(inputs=inputs), sample=inputs, **options)


@pytest.mark.parametrize("seed", range(100, 118))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_graph(kind, seed, monkeypatch):
    check(random_case(seed, kind), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(100, 106))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_graph_of_sequences(kind, seed, monkeypatch):
    check(random_case(seed, kind, sequences=True), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(6))
def test_training_on_short_sequences_of_mostly_zeros(seed, monkeypatch):
    rng, state = np.random.default_rng(seed), {}
    row = pick(rng, [2, 3, 5]), pick(rng, [33, 70, 130])
    hidden = g.tanh(dense(g.batch_input("x", row), "first", pick(rng, [3, 16, 40]), state, rng))
    y = dense(hidden, "last", pick(rng, [1, 17]), state, rng)
    weights = g.parameters([y])
    slopes = g.gradients(g.reduce_mean(y * y), weights)
    updates = {w: w - 0.1 * slope for w, slope in zip(weights, slopes, strict=True)}
    x = (rng.normal(size=(41, *row)) * (rng.random((41, *row)) < 0.1)).astype(np.float32)
    check(Case(g.Program({"y": y}, updates), state, {"x": x}, pick(rng, [7, 16, 33])), seed, monkeypatch)


def test_a_product_that_gathers_from_far_memory_can_prefetch():
    x, rng = g.batch_input("x", (7, 20, 1)), np.random.default_rng(0)
    weights = g.reshape(g.transpose(g.state("w", (20, 5, 3)), (0, 2, 1)), (20, 15))
    program = g.Program({"y": g.reduce_sum(x * weights, 2)})
    state, inputs = {"w": rng.normal(size=(20, 5, 3))}, {"x": rng.normal(size=(5, 7, 20, 1))}
    assert_native_matches_reference(program, state, inputs, 4, heuristics=Heuristics(cached_lines=0))


@pytest.mark.parametrize("seed", range(100, 114))
@pytest.mark.parametrize("density", [1.0, 0.1])
@pytest.mark.slow
def test_random_perceptron(density, seed, monkeypatch):
    check(random_perceptron(seed, density), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_random_convolutional_network(seed, monkeypatch):
    check(random_convolutional(seed), seed, monkeypatch)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 12))]
)
@pytest.mark.slow
def test_random_transformer(seed, monkeypatch):
    check(random_transformer(seed), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_random_grouped_convolution(seed, monkeypatch):
    check(random_grouped(seed), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(6))
def test_flattening_groups_leaves_the_next_group_alone(seed, monkeypatch):
    rng, filters = np.random.default_rng(0), (2, 20, 2, 3, 3)
    maps = g.convolve_groups(
        g.batch_input("x", (2, 2, 5, 5)), g.state("filters", filters), [g.Slide.over(5, 3)] * 2
    )
    y = g.reduce_sum(g.reshape(g.relu(maps), (g.BATCH, 360)) @ g.state("weights", (360, 3)), 0)
    state = {"filters": rng.normal(size=filters), "weights": rng.normal(size=(360, 3))}
    check(Case(g.Program({"y": y}), state, {"x": rng.normal(size=(4, 2, 2, 5, 5))}, 4), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.slow
def test_winograd_matches_the_plain_convolution_and_its_gradients(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    sizes = pick(rng, [(13,), (16,), (5, 8), (1, 9), (7, 11), (4, 4)])
    channels, maps, rows = pick(rng, [2, 17]), pick(rng, [1, 20]), pick(rng, [g.BATCH, g.BATCH, 2])
    cells = [min(size, pick(rng, [1, 2, 3, 3, 5])) for size in sizes]
    slides = [g.Slide.over(n, k, 1, int(rng.integers(k))) for n, k in zip(sizes, cells, strict=True)]
    state = {
        "filters": rng.normal(size=(maps, channels, *cells)),
        "pair": rng.normal(size=(2, channels, *sizes)),
    }
    x = g.batch_input("x", (channels, *sizes)) if rows == g.BATCH else g.state("pair", state["pair"].shape)
    filters = g.state("filters", state["filters"].shape)
    y = g.convolve(x, filters, slides)
    outputs = dict(zip(["y", "dx", "d filters"], [y, *g.gradients(y * y, [x, filters])], strict=True))

    used, real = [], winograd.lower
    monkeypatch.setattr(winograd, "lower", lambda *arguments: used.append(real(*arguments)))
    inputs = {"x": rng.normal(size=(8, channels, *sizes))}
    check(
        Case(g.Program(outputs, {STEP: STEP + 1}), state, inputs, pick(rng, [1, 3, 7])),
        seed,
        monkeypatch,
        "winograd",
    )
    assert len(used) == 3


def test_one_worker_gives_the_same_bits_as_a_team(monkeypatch):
    case = random_perceptron(5, 1.0)

    def trained():
        options = arbitrary_schedule(0) | {"threads": 3}
        return NativeRunner(case.program, case.state, case.batch_size, **options)

    together = results(trained(), case.inputs, case.order)
    monkeypatch.setattr(Pool, "team", lambda self, wanted: 1)
    single = trained()
    alone = results(single, case.inputs, case.order)
    assert single._executables[case.batch_size].manifest.parts == 3
    assert all(np.array_equal(together[name], alone[name]) for name in together)


@pytest.mark.parametrize("seed", range(4))
def test_resizing_between_convolutions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    width = pick(rng, [3, 17])
    state = {"first": rng.normal(size=(width, 2, 3, 3)), "second": rng.normal(size=(5, width, 3, 3))}
    first, second = (g.state(name, x.shape) for name, x in state.items())
    y = g.relu(g.convolve(g.batch_input("x", (2, 4, 5)), first, [g.Slide.over(n, 3, 1, 1) for n in (4, 5)]))
    state["places"] = rng.integers(4, size=7).astype(np.int32)
    y = take(y, 2, g.state("places", (7,), "int32")) * 0.5
    y = g.convolve(y, second, [g.Slide.over(n, 3, 1, 1) for n in (7, 5)])
    program = g.Program({"y": y, "slope": g.gradients(y * y, [first])[0]}, {STEP: STEP + 1})
    case = Case(program, state, {"x": rng.normal(size=(6, 2, 4, 5))}, pick(rng, [1, 4]))
    check(case, seed, monkeypatch, "pad round")
