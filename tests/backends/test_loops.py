"""Every back end runs loops as the reference does, and the reference as if they were unrolled."""

import pickle
from functools import cache

import numpy as np
import pytest
import torch
from backends.test_any_schedule import check
from exports.test_native_graphs import assert_one_row_matches
from exports.test_onnx_graphs import assert_runtime_matches_reference, outputs_of
from graph.test_gradients import assert_slopes_are_finite_differences
from nn.test_sequences import LENGTHS, TOKENS, X, ported
from onnx_running import exported
from random_graphs import KINDS, assert_same_arrays, random_case, results
from training.test_sharing import assert_halves_make_the_same_step

import netsharp as ns
from netsharp import graph as g
from netsharp import nn
from netsharp.backends.pytorch.engines import engine_for
from netsharp.backends.pytorch.lowering import as_module, lower_program
from netsharp.backends.pytorch.runner import TorchRunner
from netsharp.backends.reference import ReferenceRunner, evaluate
from netsharp.graph.loops import Carry, Final, Loop, Step, in_order

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SEEDS = range(6)
SHAPES = {"in": (3, 4), "again": (4, 4), "scale": (4,)}
WEIGHTS = {name: np.random.default_rng(0).uniform(-1, 1, shape).astype("f") for name, shape in SHAPES.items()}


@cache
def looping(seed, kind):
    return random_case(seed, kind, loops=True)


def expected(case):
    return results(ReferenceRunner(case.program, case.state, case.batch_size), case.inputs, case.order)


def unrolled(roots):
    new = {}
    for unit in in_order(roots):
        if not isinstance(unit, Loop):
            new[unit] = unit.op(*map(new.get, unit.operands)) if unit.operands else unit
            continue
        loop, steps = unit.recurrence, {}
        state = [new[x] for x in loop.initial]
        for time in sorted(range(loop.length), reverse=loop.reverse):
            now = steps[time] = dict(new)
            for x in unit.body:
                operands = [now[operand] for operand in x.operands]
                if isinstance(x.op, Step):
                    now[x] = g.reshape(g.slice_axis(*operands, x.op.axis, time, time + 1), x.shape)
                else:
                    now[x] = state[x.op.slot] if isinstance(x.op, Carry) else x.op(*operands)
            state = [now[x] for x in loop.updates]
        for y in unit.results:
            if isinstance(y.op, Final):
                new[y] = state[y.op.slot]
            else:
                shape = (*y.shape[: y.op.axis], 1, *y.shape[y.op.axis + 1 :])
                items = [g.reshape(steps[time][y.operands[-1]], shape) for time in range(loop.length)]
                new[y] = g.concat(items, y.op.axis)
    return [new[root] for root in roots]


def recurrent(length):
    """The first state of a loop in reverse, plus the mean of its outputs."""

    def step(state, items):
        h = g.tanh(items[0] @ g.parameter("in", (3, 4)) + state[0] @ g.parameter("again", (4, 4)))
        return [h], [g.maximum(h * g.parameter("scale", (4,)), 0.25)]

    zeros = g.broadcast(g.constant(0), (g.BATCH, 4))
    (last,), (stack,) = g.scan(step, [zeros], [g.batch_input("x", (length, 3))], reverse=True)
    return last + g.reduce_mean(stack, 1)


def descent(length):
    y = recurrent(length)
    weights = g.parameters([y])
    slopes = g.gradients(y * y, weights)
    return g.Program(updates={w: w - 0.05 * slope for w, slope in zip(weights, slopes, strict=True)})


def sequences(rows, length):
    return {"x": np.random.default_rng(rows).normal(size=(rows, length, 3)).astype("f")}


def test_the_random_loops_are_of_every_sort():
    units = (unit for seed in SEEDS for kind in KINDS for unit in in_order(looping(seed, kind).program.roots))
    loops = [unit.recurrence for unit in units if isinstance(unit, Loop)]
    state = [x for loop in loops for x in loop.initial]
    assert {loop.reverse for loop in loops} == {g.BATCH in x.shape for x in state} == {False, True}
    assert {len(loop.initial) for loop in loops} >= {0, 1, 2, 3} and 1 in {loop.length for loop in loops}
    assert {x.dtype for x in state} >= {"float32", "int32"}


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_are_those_of_the_unrolled_loop_and_of_finite_differences(seed):
    case = looping(seed, "gradients")
    (loss,) = unrolled([case.program.outputs["loss"]])
    leaves, names = case.program.inputs | case.program.state, list(case.program.outputs)
    slopes = g.gradients(loss, [leaves[name.removeprefix("d ")] for name in names[1:]])
    plain = g.Program(dict(zip(names, [loss, *slopes], strict=True)))
    wanted, found = expected(case._replace(program=plain)), expected(case)
    assert_same_arrays({name: found[name] for name in wanted}, wanted)
    assert_slopes_are_finite_differences(case, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_pytorch_matches_after_a_trip_through_json(kind, seed):
    program, state, inputs, batch_size, order = case = looping(seed, kind)
    restored = program.transformed(lambda roots: g.graph_from_json(g.graph_to_json(roots)))
    runner = TorchRunner(restored, state, batch_size, engine_for("torch-cpu"))
    assert_same_arrays(results(runner, inputs, order), expected(case))


@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_native_code_matches_under_any_schedule(kind, seed, monkeypatch):
    check(looping(seed, kind), seed, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_exported_code_matches(seed):
    assert_one_row_matches(looping(seed, "values"))


def test_onnx_matches():
    cases = (outputs_of(looping(seed, "values")) for seed in range(16))
    operators = [name for case in cases if case[0] for name in assert_runtime_matches_reference(*case)]
    assert operators.count("Scan") > 10


def test_pytorchs_module_does_not_grow_with_the_length():
    modules = [lower_program(descent(length), torch.device("cpu"))[0] for length in (3, 10_000)]
    short, long = ([len(part.graph.nodes) for part in module.modules()] for module in modules)
    assert short == long


@pytest.mark.slow
def test_a_module_for_autograd_pickles_without_netsharp_exports_and_changes_type():
    y, inputs = recurrent(5), sequences(6, 5)
    module, x = as_module(y, WEIGHTS), torch.tensor(inputs["x"])
    wanted, *slopes = evaluate([y, *g.gradients(y, g.parameters([y]))], WEIGHTS | inputs)
    module(x).sum().backward()
    for parameter, slope in zip(module.parameters(), slopes, strict=True):
        np.testing.assert_allclose(parameter.grad, slope, atol=1e-4)
    saved = pickle.dumps(module)
    assert b"netsharp" not in saved
    program = torch.export.export(module, (x[:3],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    for each in (pickle.loads(saved), program.module()):
        for _ in range(2):
            np.testing.assert_allclose(each(x).detach(), wanted, atol=1e-5)
    assert module.double()(x).dtype == torch.float64


@pytest.mark.slow
def test_fusing_compiles_each_body_once(monkeypatch):
    graphs, engine = [], engine_for("torch-cpu")

    def counting(graph, *_, **__):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", counting)
    engine.fuses, inputs = True, sequences(11, 40)
    found = results(TorchRunner(descent(40), WEIGHTS, 4, engine), inputs)
    assert_same_arrays(found, results(ReferenceRunner(descent(40), WEIGHTS, 4), inputs))
    assert len(graphs) == 2


def test_ranks_share_a_step_with_loops():
    assert_halves_make_the_same_step(descent(5), WEIGHTS, sequences(3, 5))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Sentiment", "Hierarchical", "TextEncoder"])
def test_sequence_models_go_to_onnx_and_pytorch_for_any_batch(name, tmp_path):
    module, inputs = (
        ported(name)(nn),
        {"tokens": TOKENS.astype("i4"), "x": X, "lengths": LENGTHS.astype("i4")},
    )
    model = ns.Trainer(module, nn.MSELoss(), nn.optim.SGD(module.parameters())).model(inputs)
    (wanted,) = evaluate(model.predictor.program.roots, model.predictor.arrays | inputs)
    session, twin = exported(model, tmp_path)[0], model.to_torch()
    for rows in (1, 3):
        some = {name: x[:rows] for name, x in inputs.items()}
        np.testing.assert_allclose(session.run(None, some)[0], wanted[:rows], atol=1e-5)
        np.testing.assert_allclose(twin(*map(torch.tensor, some.values())).detach(), wanted[:rows], atol=1e-5)
