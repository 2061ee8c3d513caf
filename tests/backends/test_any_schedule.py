"""Costs only choose between schedules: every choice is right, and stays inside its memory."""

import platform
import random
from mmap import PAGESIZE

import numpy as np
import pytest
from guard_pages import fenced, fenced_copy, with_fences
from random_graphs import KINDS, Case, assert_native_matches_reference, pick, random_case, results
from random_networks import random_convolutional, random_grouped, random_perceptron

from netsharp import graph as g
from netsharp.backends.native import (
    NativeRunner,
    cache,
    chunking,
    compiler,
    costs,
    elements,
    executable,
    fusion,
    memory,
    narrow_convolutions,
    ordering,
    runner,
    scheduling,
    sharing,
    stages,
    transforms,
    views,
    winograd,
)
from netsharp.backends.native.calls import ENTRY
from netsharp.llvm import jit
from netsharp.llvm.pool import Pool
from netsharp.llvm.target import Target, host

STEP = g.state("step")
"""Only a program that changes some state is split among threads."""
NEW_LAUNCHER = executable.Executable._new_launcher


def runnable_targets():
    narrower = [Target(host().triple, "x86-64", ""), Target(host().triple, "haswell", "+avx,+avx2,+fma")]
    return [host(), *(t for t in narrower if platform.machine() == "x86_64" and t.lanes < host().lanes)]


def always_winograd(patch):
    for limit in ("LEAST_SAVING", "LEAST_CHANNELS", "_TRANSFORM", "_WEIGHT_FROM_CACHE"):
        patch.setattr(transforms, limit, 0)


def arbitrary_schedule(patch, seed):
    """Make the scheduler choose at random, and return the runner's options."""
    choices = random.Random(seed)

    def by_rows(shape):
        return (
            shape[0] == g.BATCH
            and g.BATCH not in shape[1:]
            and random.Random(f"{seed} {shape}").random() < 0.7
        )

    def load_afresh(request):
        manifest, code = compiler.compile_program(request)
        return manifest, jit.LoadedCode(code, request.target)

    def schedule(nests_for, target, parts):
        return scheduling.schedule_parts(nests_for(parts), target, parts)

    def poisoned_launcher(self, workers):
        launcher = NEW_LAUNCHER(self, workers)[1]
        launcher.memory[1][:] = 0xFF  # NaN, so that any use of padding in the scratch shows
        return 0, launcher

    patch.setattr(cache, "load", load_afresh)
    patch.setattr(compiler, "schedule", schedule)
    patch.setattr(sharing, "cheapest", lambda sizes, costs: [choices.randrange(size) for size in sizes])
    patch.setattr(chunking, "CHUNK_BYTES", choices.choice([1, 1, 20_000, 2**30]))
    if choices.random() < 0.5:  # treat every buffer as too large for the cache
        patch.setattr(costs, "CACHED_LINES", 0)
        patch.setattr(stages, "CACHED_WEIGHTS", 0)
        patch.setattr(stages, "WEIGHTS_TO_A_ROW", choices.choice([0, 1]))
        patch.setattr(memory, "LEAST_REUSED_BYTES", 0)
        patch.setattr(chunking, "LARGE_ROW", 0)
        patch.setattr(fusion, "LARGE_BUFFER", 0)
    if choices.random() < 0.3:
        always_winograd(patch)
    if choices.random() < 0.5:  # any layer may have its rows last, and any product may fold
        patch.setattr(
            ordering, "is_narrow_product", lambda node, *_: by_rows(node.shape) and len(node.shape) == 2
        )
        patch.setattr(
            ordering, "are_narrow_maps", lambda images, filters, *_: by_rows((images.shape[0], filters.shape))
        )
        patch.setattr(costs, "TURN", choices.choice([0, 1e9]))
        patch.setattr(narrow_convolutions, "CACHED_VALUES", choices.choice([0, 10**9]))
    patch.setattr(elements, "LEAST_TERMS_BY_ROWS", choices.choice([2, 16]))
    patch.setattr(views, "EXPRESSIONS_WORTH_A_BRANCH", choices.choice([0, 12]))
    patch.setattr(sharing, "CYCLES_WORTH_PARTIAL_SUMS", 0)
    patch.setattr(costs, "best_vectors", lambda rows, width, *_: choices.randint(1, min(width, 5)))
    patch.setattr(runner, "thread_limit", lambda wanted: wanted)
    patch.setattr(executable, "CYCLES_WORTH_WAKING_A_THREAD", 1e-3)
    patch.setattr(executable, "CYCLES_WORTH_A_HAND_OVER", 1e-3)
    patch.setattr(executable, "allocate", lambda size: fenced(size, seed % 2))
    patch.setattr(executable.Executable, "_new_launcher", poisoned_launcher)
    return {"threads": choices.choice([1, 2, 2, 3, 5, 16]), "target": choices.choice(runnable_targets())}


def fence_every_buffer(patch, at_end):
    """In place of the plan's packing, each buffer gets pages of its own between two that can't be touched."""
    fences, plan_memory = {}, compiler.plan_memory

    class Fencing:
        def __init__(self):
            self.size, self.fences = PAGESIZE, [0]
            arenas.append(self)

        def take(self, size, first, last):
            start, room = self.size, -(-size // PAGESIZE) * PAGESIZE
            self.fences.append(start + room)
            self.size += room + PAGESIZE
            return start + (room - size) * at_end

    def planned(schedule, lanes):
        arenas.clear()
        plan = plan_memory(schedule, lanes)
        state, shared, private = arenas
        copies = [shared.size + part * private.size for part in range(schedule.parts)]
        fences["state"] = state.fences
        fences["scratch"] = shared.fences + [start + fence for start in copies for fence in private.fences]
        return plan

    def allocated(size):
        return with_fences(size, fences["state"] if size else [])

    def launcher(self, workers):
        size, copies = self.manifest.scratch_bytes, workers if self.manifest.rows_apart else 1
        scratch = with_fences(
            size * copies, [n * size + at for n in range(copies) for at in fences["scratch"]]
        )
        each = size * self.manifest.rows_apart
        return 0, self._pool.launcher(self._code.address(ENTRY), self._memory, scratch, each)

    arenas = []
    patch.setattr(memory, "_Allocator", Fencing)
    patch.setattr(compiler, "plan_memory", planned)
    patch.setattr(executable, "allocate", allocated)
    patch.setattr(executable.Executable, "_new_launcher", launcher)


def check(case, seed, patch):
    inputs = {name: fenced_copy(array, seed % 2) for name, array in case.inputs.items()}
    options = arbitrary_schedule(patch, seed)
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
def test_random_graph_of_sequences(kind, seed, monkeypatch):
    check(random_case(seed, kind, sequences=True), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(100, 114))
@pytest.mark.parametrize("density", [1.0, 0.1])
def test_random_perceptron(density, seed, monkeypatch):
    check(random_perceptron(seed, density), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_random_convolutional_network(seed, monkeypatch):
    check(random_convolutional(seed), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(24))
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
    always_winograd(monkeypatch)
    monkeypatch.setattr(winograd, "lower", lambda *arguments: used.append(real(*arguments)))
    inputs = {"x": rng.normal(size=(8, channels, *sizes))}
    check(Case(g.Program(outputs, {STEP: STEP + 1}), state, inputs, pick(rng, [1, 3, 7])), seed, monkeypatch)
    assert len(used) == 3


def test_one_worker_gives_the_same_bits_as_a_team(monkeypatch):
    case = random_perceptron(5, 1.0)

    def trained():
        options = arbitrary_schedule(monkeypatch, 0) | {"threads": 3}
        return NativeRunner(case.program, case.state, case.batch_size, **options)

    together = results(trained(), case.inputs, case.order)
    monkeypatch.setattr(Pool, "team", lambda self, wanted: 1)
    single = trained()
    alone = results(single, case.inputs, case.order)
    assert single._executables[case.batch_size].manifest.parts == 3
    assert all(np.array_equal(together[name], alone[name]) for name in together)
