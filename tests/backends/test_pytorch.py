"""The PyTorch back end computes what the reference does. Where there is a GPU, these run on it too."""

import pickle
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from random_graphs import KINDS, assert_same_arrays, random_case, results
from random_networks import random_convolutional, random_grouped, random_perceptron

from netsharp import graph as g
from netsharp.backends import devices
from netsharp.backends.pytorch.compilation import can_fuse
from netsharp.backends.pytorch.engines import Engine, engine_for, faithful_convolutions
from netsharp.backends.pytorch.fx_builder import DTYPES
from netsharp.backends.pytorch.lowering import as_module, lower_program
from netsharp.backends.pytorch.runner import TorchRunner
from netsharp.backends.reference import ReferenceRunner
from netsharp.errors import NetsharpError
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.neighbours import SquaredDistances
from netsharp.graph.node import with_rows

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["torch-cpu", *["cuda"] * torch.cuda.is_available()])
def engine(request):
    return engine_for(request.param)


def assert_matches_reference(engine, program, state, inputs, batch_size, order=None, **options):
    actual = results(TorchRunner(program, state, batch_size, engine, **options), inputs, order)
    assert_same_arrays(actual, results(ReferenceRunner(program, state, batch_size), inputs, order))
    return actual


@pytest.mark.parametrize("seed", range(32))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_graphs(engine, kind, seed):
    case = random_case(seed, kind)
    assert_matches_reference(engine, *case, lasting=case.inputs if seed % 2 else None)


@pytest.mark.parametrize("number", range(6))
@pytest.mark.parametrize(
    "draw", [random_convolutional, random_grouped, lambda n: random_perceptron(n, 1.0)], ids=lambda _: ""
)
@pytest.mark.slow
def test_random_networks_train_alike(engine, draw, number):
    assert_matches_reference(engine, *draw(number))


@pytest.mark.slow
def test_fused_steps_match_too(engine):
    engine.fuses = True
    program, *rest = random_convolutional(0)
    # Random numbers need integers that wrap round, and an embedding needs sums in any order.
    noise, table = g.state("noise", (5,)), g.state("table", (3, 5))
    draws = g.uniform((5,), 1)
    places = g.cast(g.reduce_sum(draws, 1), "int32")
    more = {noise: noise + g.reduce_sum(draws, 0), table: table + ScatterAdd(3)(draws, places)}
    state, inputs, batch_size, order = rest
    inputs = {**inputs, g.random.ROW_NUMBERS: np.arange(len(inputs["x"]), dtype=np.int32)}
    whole = g.Program(program.outputs, {**program.updates, **more})
    assert_matches_reference(engine, whole, state, inputs, batch_size, order)


@pytest.mark.slow
def test_fused_steps_take_batches_of_any_size(engine):
    engine.fuses = True
    program, state, inputs, _, _ = random_perceptron(1, 1.0)
    fused, plain = TorchRunner(program, state, 9, engine, is_ragged=True), ReferenceRunner(program, state, 9)
    for rows in (9, 4, 7):
        order = np.arange(rows) % len(inputs["x"])
        assert_same_arrays(results(fused, inputs, order), results(plain, inputs, order))


def test_training_goes_on_where_the_compiler_fails(engine, monkeypatch):
    def lacking(*_, **__):
        raise OSError("Python.h: No such file or directory")

    engine.fuses = True
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lacking)
    with pytest.warns(UserWarning, match="torch.compile failed, so training is slower: Python.h"):
        assert_matches_reference(engine, *random_perceptron(2, 1.0))


def test_convolutions_follow_the_precision_of_products_and_leave_no_trace():
    """In a new process, because a precision that was once set never follows the wider ones again."""
    program = """
import torch
from netsharp.backends.pytorch.engines import faithful_convolutions

backends, cudnn = torch.backends, torch.backends.cudnn

def settings():
    return cudnn.deterministic, cudnn.benchmark, cudnn.fp32_precision, cudnn.conv.fp32_precision

def precision_inside():
    usual, x = settings(), torch.ones(1, 1, 3, 3, requires_grad=True)
    with faithful_convolutions():
        torch.conv2d(x, x).backward()
        inside = settings()
    assert inside[:2] == (True, False) and settings() == usual
    return inside[-1]

cudnn.benchmark = True
assert precision_inside() == "ieee" and cudnn.allow_tf32
backends.fp32_precision = "ieee"
assert cudnn.conv.fp32_precision == "ieee"
backends.fp32_precision, backends.cuda.matmul.fp32_precision = "tf32", "ieee"
assert precision_inside() == "ieee"
cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision = "ieee", "tf32"
assert precision_inside() == "tf32"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_settings_for_convolutions_last_until_the_last_thread_leaves():
    with ExitStack() as second:
        with faithful_convolutions():
            second.enter_context(faithful_convolutions())
        assert torch.backends.cudnn.deterministic
    assert not torch.backends.cudnn.deterministic


@pytest.mark.parametrize("mode", ["inference", "autocast", "default device"])
def test_the_callers_modes_change_nothing(engine, mode):
    program, state, inputs, batch_size, order = random_convolutional(1)
    modes = {
        "inference": torch.inference_mode(),
        "autocast": torch.autocast(engine.device.type),
        "default device": torch.device("meta"),
    }
    plain = ReferenceRunner(program, state, batch_size)
    with modes[mode]:
        runner = TorchRunner(program, state, batch_size, engine, inputs)
        assert_same_arrays(results(runner, inputs, order), results(plain, inputs, order))
    assert_same_arrays(results(runner, inputs, order), results(plain, inputs, order))


class TestWithAStandInForCuda:
    @pytest.fixture(autouse=True)
    def cuda(self, monkeypatch):
        monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
        return cuda

    def test_threads_neither_capture_nor_warm_up_together(self):
        inside, most = [], []

        def work():
            inside.append(None)
            time.sleep(0.01)
            most.append(len(inside))
            inside.pop()

        def train(engine):
            for _ in range(3):
                engine.repeat("chunk", work)

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(train, [engine_for("cuda:0") for _ in range(3)]))
        assert most == [1] * 6  # the third time is a replay

    def test_the_main_stream_waits_for_an_interrupted_warm_up(self, cuda):
        with pytest.raises(KeyboardInterrupt):
            engine_for("cuda:0").repeat("chunk", MagicMock(side_effect=KeyboardInterrupt))
        cuda.current_stream().wait_stream.assert_called_once_with(cuda.Stream())

    def test_a_gpu_that_others_have_filled_is_explained(self, cuda):
        cuda.Stream.side_effect = torch.AcceleratorError("CUDA error: out of memory\nSearch for more")
        with pytest.raises(NetsharpError, match=r"\(CUDA error: out of memory\); see if"):
            engine_for("cuda:0")


def test_a_search_among_many_points_takes_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(devices, "_MOST_DISTANCES", 100)
    program = g.Program(
        {"at": g.nearest(g.batch_input("x", (1,)), g.state("points", (40, 1)), 1, "euclidean")[1]}
    )
    points = np.arange(40, dtype=np.float32)[:, None]
    runner = devices.runner_on("torch-cpu", program, {"points": points}, 2048, None, {})
    assert runner.run({"x": points[:5]})["at"].ravel().tolist() == [0, 1, 2, 3, 4]
    assert runner._batch_size == 2


def test_data_that_does_not_fit_gives_the_same_bits(engine, monkeypatch):
    program, state, inputs, _, order = random_perceptron(1, 1.0)
    order = np.resize(order, 3 * 32 * 3 + 4)  # three chunks, of which a GPU replays two, and a short one

    def trained():
        runner = TorchRunner(
            program, state, 3, engine_for(str(engine.device).replace("cpu", "torch-cpu")), inputs
        )
        return runner, results(runner, inputs, order)

    roomy, resident = trained()
    monkeypatch.setattr(type(engine), "has_room_for", lambda self, size: False)
    cramped, streamed = trained()
    assert roomy._resident and not cramped._resident
    np.testing.assert_equal(streamed, resident)


def test_inputs_that_were_not_promised_are_read_afresh(engine):
    rows = np.ones((4, 2), np.float32)
    runner = TorchRunner(g.Program({"y": g.batch_input("x", (2,)) * 2}), {}, 4, engine)
    runner.run({"x": rows})
    rows[0] = 5
    rows.flags.writeable = False
    assert runner.run({"x": rows[:, ::-1]})["y"][:2].tolist() == [[10, 10], [2, 2]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_waits_for_the_device(kind):
    """CUDA graphs forbid that. The meta device has no values, so reading one there is an error."""
    for seed in range(12):
        program = random_case(seed, kind).program
        module, _ = lower_program(program, torch.device("meta"))
        leaves = list(program.inputs.values()) or [SimpleNamespace(shape=(3,), dtype="uint8")]
        batch = [torch.empty(with_rows(x.shape, 3), dtype=DTYPES[x.dtype], device="meta") for x in leaves]
        shapes = [tuple(y.shape) for y in module(*batch)]
        assert shapes == [with_rows(y.shape, 3) for y in program.outputs.values()]


def test_ties_casts_and_extremes(engine):
    edges = [np.nan, np.inf, -np.inf, 3e9, -3e9, 256, 255.9, 88, -88, -200, 1, 1, 0, -0.9]
    x, y = g.batch_input("x", (14,)), g.batch_input("y", (14,))
    outputs = {dtype: g.cast(x, dtype) for dtype in DTYPES}
    outputs |= {name: g.tanh(f(x)) for name, f in g.ACTIVATIONS.items()}
    outputs |= {"maximum": g.tanh(g.maximum(x, y)), "minimum": g.tanh(g.minimum(x, y))}
    inputs = {"x": np.array([edges], np.float32), "y": np.array([edges[::-1]], np.float32)}
    assert_matches_reference(engine, g.Program(outputs), {}, inputs, 1)


@pytest.mark.slow
def test_a_fused_quotient_that_is_whole_stays_whole(engine):
    """The compiler's code for a GPU multiplies by the reciprocal of any divisor that it knows."""
    x, total = g.batch_input("x", (1,)), g.state("total", (1,))
    program = g.Program({}, {total: total + g.reduce_sum(g.floor(x / 41), 0)})
    assert "41" not in re.sub(r"divisor\w+", "", lower_program(program, engine.device)[0].code)
    engine.fuses = True
    assert assert_matches_reference(engine, program, {}, {"x": np.full((2, 1), 41.0)}, 2)["total"] == 2


@pytest.mark.parametrize("kind", ["swap", "remember", "transpose"])
def test_state_may_be_moved_about(engine, kind):
    a, b = g.state("a", (20, 16, 5)), g.state("b", (20, 16, 5))
    turned = g.reshape(g.transpose(a, (2, 1, 0)), a.shape)
    updates = {"swap": {a: b, b: turned}, "remember": {a: a + 1, b: a}, "transpose": {a: turned * 2}}[kind]
    state = dict(zip("ab", np.random.default_rng(0).normal(size=(2, *a.shape)), strict=True))
    engine.fuses = True
    assert_matches_reference(engine, g.Program({"before": a}, updates), state, {"x": np.zeros(3)}, 1)


@pytest.mark.parametrize("number", range(3))
def test_training_steps_can_be_fused(number):
    assert can_fuse(random_convolutional(number).program) and can_fuse(random_perceptron(number, 1.0).program)


def test_convolution_in_four_dimensions(engine):
    x, filters, rng = (
        g.batch_input("x", (2, 3, 4, 3, 5)),
        g.state("w", (3, 2, 2, 3, 1, 2)),
        np.random.default_rng(0),
    )
    slides = [g.Slide.over(3, 2), g.Slide.over(4, 3, 2, 1), g.Slide.over(3, 1), g.Slide.over(5, 2, 1, 0, 2)]
    maps = g.convolve(x, filters, slides)
    program = g.Program(dict(zip("yxw", [maps, *g.gradients(maps * maps, [x, filters])], strict=True)))
    state, inputs = {"w": rng.normal(size=filters.shape)}, {"x": rng.normal(size=with_rows(x.shape, 3))}
    assert_matches_reference(
        engine, g.Program({f"d{k}": y for k, y in program.outputs.items()}), state, inputs, 3
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_neighbours_and_distances(engine, metric):
    x, points, rng = g.batch_input("x", (3,)), g.state("points", (40, 3)), np.random.default_rng(0)
    distances, positions = g.nearest(x, points, 5, metric)
    program = g.Program({"near": distances, "at": positions, "all": SquaredDistances()(x, points)})
    state, inputs = (
        {"points": 9000 + rng.integers(3, size=(40, 3))},
        {"x": 9000 + rng.integers(3, size=(9, 3))},
    )
    assert_matches_reference(engine, program, state, {"x": inputs["x"].astype(np.float32)}, 4)


def test_sums_by_position_do_not_depend_on_the_order(engine):
    rng = np.random.default_rng(0)
    total = ScatterAdd(2)(g.batch_input("x", ()), g.batch_input("at", (), "int32"))
    inputs = {"x": rng.normal(size=999) * 10.0 ** rng.integers(-5, 5, 999), "at": np.arange(999) % 2}
    runner = TorchRunner(g.Program({"total": total}), {}, 999, engine)
    assert len({runner.run(inputs, rng.permutation(999))["total"].tobytes() for _ in range(5)}) == 1


def test_a_chunk_can_be_replayed():
    """A CUDA graph does again what was captured. So each key's first work must serve for all later ones."""

    class Replaying(Engine):
        def repeat(self, key, work):
            captured.setdefault(key, work)()
            keys.append(key)

    captured, keys = {}, []
    program, state, inputs, _, order = random_perceptron(1, 1.0)
    assert_matches_reference(Replaying(torch.device("cpu")), program, state, inputs, 2, np.resize(order, 135))
    assert keys == [64, 64, 7]


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("tokens", "tokens"),
        ("size", "size"),
        *((x, "x0") for x in ("torch", "self", "if", "slice", "a):#")),
    ],
)
def test_a_module_takes_inputs_by_name_and_refuses_what_it_is_told_to(name, argument):
    positions, scale = g.batch_input(name, (), "int32"), g.batch_input("scale", ())
    y = g.gather(g.parameter("table", (3,)), positions) * scale
    module = as_module(y, {"table": np.float32([5, 6, 7])}, refusals={'too "large"\n': positions > 2})
    for each in (module, pickle.loads(pickle.dumps(module))):
        others = {"scale" if argument == name else "x1": torch.tensor([1.0, 2.0])}
        assert each.forward(**{argument: torch.tensor([2, 0])}, **others).tolist() == [7, 10]
        with pytest.raises(RuntimeError, match='too "large"'):
            each(torch.tensor([0, 3]), torch.ones(2))
