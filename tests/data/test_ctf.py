import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsharp.data import ReadOptions, read_blocks
from netsharp.data.formats import is_ctf
from netsharp.data.formats.ctf import dataset as ctf_dataset
from netsharp.data.formats.ctf import parser
from netsharp.errors import NetsharpError

CLEAN = "|features 1.5 -2 |labels 0 1\n|labels 1 0 |features 3 4e2\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.rstrip(),
        CLEAN.replace(" |", "|").replace(" ", " \t"),
        "\n|# notes |# and more\n" + CLEAN.replace("\n", " |# a comment\n\n"),
        "7 |features +1.5 -2. |labels 1:1\n8|# first|labels 0:1|features 3 .4E+3",
        "|features 1:-2 0:1 0:0.5 |labels 0 1\n|features 0:3 1:400 |labels 1 0",
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_every_spelling_gives_the_same_rows(read_text, content):
    dataset = read_text(content)
    assert dataset.features.tolist() == [[1.5, -2], [3, 400]]
    assert (dataset.labels.tolist(), dataset.labels_are_classes, dataset.notes) == ([1, 0], True, ())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("|features 1 x |labels 1 0", 'line 3, stream "features": expected a number, found "x"'),
        ("|features 1 nan |labels 1 0", 'found "nan"'),
        ("|features 1 1e39 |labels 1 0", "line 3.* not between -3.4e38 and 3.4e38"),
        ("|features 1 2e |labels 1 0", 'found "2e"'),
        ("|features 1 2-3 |labels 1 0", 'found "2-3"'),
        ("|features 1,5 2 |labels 1 0", "a point before decimals"),
        ("|features 0:1 |labels 1 0", "the stream starts out dense"),
        ("|features 1 2 |features 1 2 |labels 1 0", "line 3.*twice"),
        ("|features 1 2", 'line 3: the stream "labels" is missing'),
        ("# a remark", "line 3: expected a stream.*a comment starts with"),
        ("12", "line 3: expected a stream"),
        ("| features 1 2", "line 3: a stream's name must follow"),
        (f"|{'n' * 300} 1", "is too long"),
    ],
)
def test_a_faulty_line_is_named(read_text, line, message):
    with pytest.raises(NetsharpError, match=message):
        read_text(CLEAN + line)


def test_an_odd_row_does_not_turn_classes_into_numbers(read_text):
    with pytest.raises(NetsharpError, match='line 21, stream "labels": expected one class'):
        read_text(CLEAN * 10 + "|features 1 2 |labels 1 1")


def test_short_samples_are_filled_and_noted(read_text, monkeypatch):
    monkeypatch.setattr(parser, "BLOCK_BYTES", 1)
    dataset = read_text("|x 1 |label 2.5\n|x 1 2 300 |label 3\n|x |label 4\n")
    assert dataset.features.tolist() == [[1, 0, 0], [1, 2, 300], [0, 0, 0]]
    assert dataset.labels.tolist() == [2.5, 3, 4]
    assert "2 samples" in dataset.notes[0] and "line 1 has 1 of 3 values" in dataset.notes[0]


def test_streams_are_chosen_by_name(read_text):
    text = "|b 1 2 |y 0.5 0.7 |a 3 |id 9\n"
    dataset = read_text(text, label="Y", ignore=("id",))
    assert dataset.features.tolist() == [[3, 1, 2]] and dataset.labels.shape == (1, 2)
    with pytest.raises(NetsharpError, match=r'pass label= .* "a", "b", "id", "y"'):
        read_text(text)
    with pytest.raises(NetsharpError, match=r'takes 3 values, but .* "id" has 1; leave the other'):
        read_text(text, labelled=False, model_label="y", model_width=3)


def test_sequences_are_not_taken_for_rows(read_text):
    with pytest.raises(NetsharpError, match="line 2 starts a sequence"):
        read_text("0 |x 1 |labels 1\n1 |x 1 |labels 1\n1 |x 2\n")


def test_wide_sparse_features_stay_sparse_and_take_the_models_width(read_text, tmp_path, monkeypatch):
    monkeypatch.setattr(ctf_dataset, "_MOST_VALUES_MADE_DENSE", 0)
    dataset = read_text("|x 5:2 900:1 |labels 0:1\n|x |labels 1:1\n")
    assert (dataset.features.shape, dataset.features.nnz) == ((2, 901), 2)
    (block,) = read_blocks(tmp_path / "t.csv", ReadOptions(labelled=False, model_width=7))
    assert block.features.tolist() == [[0, 0, 0, 0, 0, 2, 0], [0] * 7]
    assert "left out 1 value" in block.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("|x 99999999999999999999:1 |labels 1", "an index is too large"),
        ("|x 40000000:1 |labels 1", "has the index 40,000,000, and the limit"),
        ("|labels 1 |x " + "1 " * 100_000 + "\n|labels 1 |x 1" * 10_000, "more than 256 MB"),
        ("".join(f"|s{n} 1" for n in range(200)), "limit of 100 streams"),
    ],
    ids=["index", "width", "filling", "streams"],
)
def test_absurd_sizes_are_refused(read_text, content, message):
    with pytest.raises(NetsharpError, match=message):
        read_text(content)


@pytest.mark.parametrize("start", [b"1|2|3\n4|5|6", b"|a|b\n0|1|2", b"| a | b |", b"1|Route 66|x\n2|Elm|y"])
def test_a_table_with_pipes_is_not_taken_for_streams(start):
    assert not is_ctf(start)


def parsed(text, tmp_path, streams=None, **options):
    (tmp_path / "t").write_bytes(text)
    with (tmp_path / "t").open("rb") as file:
        return parser.parse(file, "t", streams, **options)


@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from("efg")
)
def test_numbers_are_those_that_python_reads(tmp_path_factory, values, style):
    words = [f"{value * 0.99:.12{style}}" for value in values]
    (samples,) = parsed(f"|x {' '.join(words)}".encode(), tmp_path_factory.getbasetemp()).streams.values()
    np.testing.assert_allclose(samples.values[0], np.array(words, float).astype(np.float32), 0, 1.2e-38)


PIECES = [*"|||   \n\n\t\r#:.-e019", "|a ", "|b ", "1:1 ", "\0", "é", "9" * 400]


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([None, False, True]), st.booleans())
def test_any_text_is_read_or_refused(tmp_path_factory, pieces, is_sparse, tolerates):
    streams = None if is_sparse is None else [parser.Stream("a", 3, is_sparse)]
    text = ("|a " + "".join(pieces)).encode()
    try:
        content = parsed(text, tmp_path_factory.getbasetemp(), streams, max_errors=5 * tolerates)
    except NetsharpError:
        return
    for samples in content.streams.values():
        assert (len(samples.starts), samples.starts[-1]) == (len(content.lines) + 1, samples.values.shape[0])
