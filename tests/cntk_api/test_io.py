import numpy as np
import pytest
from PIL import Image

import netsharp.cntk as C
from netsharp.cntk.io import transforms as T
from netsharp.errors import NetsharpError

COUNTING = "".join(f"|a {n} 1 |b {n % 3}:1\n" for n in range(5))
STREAMS = C.io.StreamDefs(x=C.io.StreamDef("a", 2), y=C.io.StreamDef("b", 3, is_sparse=True))


@pytest.fixture
def source_of(tmp_path):
    def source_of(text=COUNTING, **options):
        (tmp_path / "t.ctf").write_text(text)
        return C.io.MinibatchSource(C.io.CTFDeserializer(tmp_path / "t.ctf", STREAMS), **options)

    return source_of


def firsts(source, *sizes):
    minibatches = (source.next_minibatch(size).get(source.streams.x) for size in sizes)
    return [x and (x.asarray()[:, 0, 0].tolist(), x.end_of_sweep) for x in minibatches]


def test_minibatches_run_over_the_end_of_a_sweep_as_in_cntk(source_of):
    expected = [([0, 1, 2], False), ([3, 4, 0], True), ([1, 2, 3], False), ([4], True), None]
    assert firsts(source_of(randomize=False, max_sweeps=2), 3, 3, 3, 12, 3) == expected
    assert firsts(source_of(randomize=False, max_samples=4), 3, 3, 3) == [expected[0], ([3], False), None]


def test_each_sweep_has_its_own_order_and_a_checkpoint_repeats_it(source_of):
    source = source_of()
    (first, _), state = firsts(source, 5)[0], source.get_checkpoint_state()
    later = firsts(source, 5, 5)
    assert sorted(first) == sorted(later[0][0]) == [0, 1, 2, 3, 4] and first != later[0][0]
    source.restore_from_checkpoint(state)
    assert firsts(source, 5, 5) == later


@pytest.mark.parametrize(
    ("name", "dims", "sparse"),
    [
        ("10x10_dense", [5], ""),
        ("3x5_MI_sparse", [2, 20, 200], "012"),
        ("50x20_jagged_sequences_dense", [3], ""),
        ("empty_samples", [10, 10], "1"),
        ("ref_data_with_escape_sequences", [100, 3], "0"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(filled up|infinite)")
def test_real_files_give_the_values_that_cntk_read(mnist_dir, name, dims, sparse):
    folder = mnist_dir.parent / "cntk" / "ctf"
    streams = {f"F{n}": C.io.StreamDef(shape=dim, is_sparse=str(n) in sparse) for n, dim in enumerate(dims)}
    source = C.io.MinibatchSource(C.io.CTFDeserializer(folder / f"{name}.txt", streams), max_sweeps=1)
    read = []
    for data in source.next_minibatch(10_000).values():
        read += [row for x in data.as_sequences() for row in (x.toarray() if data.is_sparse else x).tolist()]
    # CNTK's lists interleave the sequences of a minibatch, and some pad the shorter ones.
    lines = (folder / "control" / f"{name}.txt").read_text().splitlines()
    expected = sorted(row for row in (list(map(float, line.split())) for line in lines) if any(row))
    both = (np.concatenate(rows).clip(-3e38, 3e38) for rows in (sorted(filter(any, read)), expected))
    np.testing.assert_allclose(*both, 1e-5)


def test_sequences_are_read_whole_and_need_a_sequence_input(source_of):
    source = source_of("5 |a 1 2 |b 0:1\n|a 3 4\n9 |a 5 6 |b 1:1\n5 |a 7 8 |b 2:1\n", randomize=False)
    x = C.input_variable(2)
    minibatch = source.next_minibatch(3, {x: source.streams.x})
    assert minibatch[x].asarray().tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    assert [source.next_minibatch(1)[source.streams.x].num_samples for _ in range(2)] == [1, 2]
    with pytest.raises(NetsharpError, match="sequences of several samples"):
        (x + 1).eval(minibatch)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("|a 1 2 3 |b 0:1", "it has 3 values, but the stream's dim is 2"),
        ("|a 1 2 |b 3:1", "index 3 is too large"),
        ("|a 1 2 |b 1", "expected index:value"),
        ("|c 1", 'the stream "a" is missing'),
    ],
)
def test_a_faulty_line_is_an_error_or_counts_against_max_errors(source_of, line, message):
    text = f"|a 1 1 |b 0:1 |c x\n{line}\n|a 2 2 |b 0:1"
    with pytest.raises(NetsharpError, match=f"line 2.*{message}"):
        source_of(text)
    with pytest.warns(UserWarning, match="left out 1 faulty line"):
        assert firsts(source_of(text, max_errors=1, max_sweeps=1, randomize=False), 9) == [([1, 2], True)]


def test_a_trainer_takes_minibatches_and_hears_of_sweeps(source_of):
    source, x, y = source_of(), C.input_variable((2, 1)), C.input_variable(3, is_sparse=True)
    z = C.layers.Dense(3)(x)
    learner, loss = C.sgd(z.parameters, [0.1, 0.01]), C.cross_entropy_with_softmax(z, y)
    C.Trainer(z, loss, learner).train_minibatch(source.next_minibatch(5, {x: source["x"], y: source["y"]}))
    assert learner.learning_rate() == 0.01
    limited = source_of(max_sweeps=3)
    record = loss.train(limited, 2, streams=limited.stream_infos(), parameter_learners=learner)
    assert [epoch.samples for epoch in record.epoch_summaries] == [6, 4, 5]  # none is cut short
    assert loss.test(source, 2, streams=source.stream_infos()).samples == 5


def test_arrays_as_a_source():
    source = C.io.MinibatchSourceFromData({"x": np.arange(12).reshape(3, 2, 2)}, max_samples=4)
    assert source.next_minibatch(9)[source.streams.x].asarray()[:, 0, 1, 1].tolist() == [
        3,
        7,
        11,
    ]  # as far as the end


@pytest.fixture
def pictures(tmp_path):
    Image.fromarray((np.arange(105).reshape(5, 7, 3) ** 2 % 251).astype(np.uint8)).save(tmp_path / "p.png")
    (tmp_path / "map.txt").write_text(".../p.png\t1\n")

    def pictures(transforms, count=1):
        streams = {"x": C.io.StreamDef("image", transforms=transforms), "y": C.io.StreamDef("label", 3)}
        source = C.io.MinibatchSource(C.io.ImageDeserializer(tmp_path / "map.txt", streams))
        minibatch = source.next_minibatch(count)
        assert minibatch[source.streams.y].asarray()[0].tolist() == [[0, 1, 0]]
        return minibatch[source.streams.x].asarray()[:, 0]

    return pictures


@pytest.mark.parametrize(
    ("transforms", "from_cntk"),
    [
        ([T.scale(3, 2, 3)], "98 45 157 138 214 119 122 181 90 183 56 198 86 131 68 104 152 50"),
        ([T.scale(3, 2, 3, "nearest")], "4 64 196 179 241 124 1 49 169 92 142 13 0 36 144 7 45 155"),
        ([T.crop(side_ratio=0.6), T.scale(2, 2, 3)], "101 154 98 152 95 139 123 27 169 110 181 123"),
        ([T.scale(2, 2, 3, scale_mode="crop")], "98 45 138 214 122 181 183 56 86 131 104 152"),
        (
            [T.scale(3, 3, 3, scale_mode="pad", pad_value=7)],
            "98 45 157 138 214 119 7 7 7 122 181 90 183 56 198 7 7 7 86 131 68 104 152 50 7 7 7",
        ),
    ],
)
def test_photos_have_the_values_that_cntk_gave(pictures, transforms, from_cntk):
    np.testing.assert_allclose(pictures(transforms).ravel(), list(map(int, from_cntk.split())), atol=1)


@pytest.mark.parametrize(
    ("interpolation", "from_opencv"),
    [
        ("cubic", "0 156 173 11 132 115 82 57 255 74 0 103"),
        ("lanczos", "0 161 178 6 131 116 82 58 255 71 0 110"),
    ],
)
def test_the_wider_kernels_are_opencvs(interpolation, from_opencv):
    scaled = T.scale(4, 3, 1, interpolation)(np.uint8([[10, 200, 30], [250, 0, 90]])[..., None], None)
    np.testing.assert_allclose(scaled.ravel(), list(map(int, from_opencv.split())), atol=1)


def test_random_crops_reach_every_place_and_mirror(pictures):
    whole = pictures([T.scale(7, 5, 3)])[0]
    parts = [whole[:, top : top + 4, left : left + 4] for top in range(2) for left in range(4)]
    seen = pictures([T.crop("randomside", side_ratio=0.8), T.scale(4, 4, 3)], 300)
    assert {x.tobytes() for x in seen} == {x[..., ::way].tobytes() for x in parts for way in (1, -1)}


def test_saturation_changes_at_random_and_keeps_the_brightest_channel(pictures):
    whole, seen = pictures([T.scale(7, 5, 3)]), pictures([T.scale(7, 5, 3), T.color(0, 0, 0.5)], 2)
    assert (seen.max(1) == whole.max(1)).all() and seen.min() > -1e-3 and (seen[0] != seen[1]).any()


def test_the_mean_is_interleaved_and_must_fit(pictures, tmp_path):
    sizes = "<Channel>3</Channel><Row>1</Row><Col>2</Col>"
    (tmp_path / "m.xml").write_text(f"<s>{sizes}<MeanImg><data>1 2 3\n4 5 6e0</data></MeanImg></s>")
    scale, mean = T.scale(2, 1, 3), T.mean(tmp_path / "m.xml")
    assert (pictures([scale]) - pictures([scale, mean])).ravel().tolist() == [1, 4, 2, 5, 3, 6]
    with pytest.raises(NetsharpError, match="scale them to that first"):
        pictures([T.scale(2, 2, 3), mean])
    with pytest.raises(NetsharpError, match="is not a mean file"):
        T.mean(tmp_path / "map.txt")
