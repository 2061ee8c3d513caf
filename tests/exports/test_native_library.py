"""An exported library, loaded into this process: its reading of raw inputs, its refusals, and its files."""

import ctypes
import math
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from exports import native_cases
from exports.native_cases import echo, perceptron, photos
from hypothesis import given, settings
from hypothesis import strategies as st

from netsharp import LinearRegression, NetsharpError, load
from netsharp.data.cells.categories import GAPS, matcher
from netsharp.data.photos.pixels import read_pixels
from netsharp.data.schema import NUMBER, Column, ImageFormat
from netsharp.model.export.native import platforms as linking
from netsharp.model.export.native.interface import Fault, Interface

_numbers = count()


class Loaded:
    def __init__(self, model, folder):
        self.name = f"m{next(_numbers)}"
        model.export(folder / f"{self.name}{native_cases.LIBRARY}")
        self.header = (folder / f"{self.name}.h").read_text("utf-8")
        self._library, self._outputs = (
            ctypes.CDLL(folder / f"{self.name}{native_cases.LIBRARY}"),
            model.schema.sizes,
        )
        self.scratch_bytes = self.function("scratch_bytes")()

    def function(self, name):
        return self._library[f"{self.name}_{name}"]

    def macro(self, name):
        return int(re.search(rf"#define \w+?_{name} (\d+)", self.header)[1])

    def predict(self, array, *sizes, name="predict", scratch_bytes=None):
        outputs = np.zeros(self._outputs.get("classes") or self._outputs["targets"], np.float32)
        scratch = np.full(scratch_bytes or self.scratch_bytes, 255, np.uint8)
        first, answer, room = (ctypes.c_void_p(x.ctypes.data) for x in (array, outputs, scratch))
        return self.function(name)(first, *sizes, answer, room, ctypes.c_size_t(len(scratch))), outputs


CATEGORIES = (
    *("New York", "iPhone", "Aa", "aa", "NA", "3", "-12", "2.5", "3.", "a 3.0", "e", "K"),
    *(
        "Zürich",
        "STRAẞE",
        "İzmir",
        "ΟΔΟΣ",
        "Москва",
        "Việt Nam",
        "서울",
        "東京",
        "が",
        "\U00010400",
        "x\U0001f600",
    ),
)
COLUMNS = (
    NUMBER,
    Column("category", CATEGORIES),
    Column("category", ("3.0.0", "New York")),
    Column("category"),
)
SPACES = st.text(" \t\r\n\x1f\x85\xa0\u2003\u3000", max_size=2)


@st.composite
def spellings(draw):
    text = draw(
        st.sampled_from([*CATEGORIES, *sorted(GAPS), "3.0.0", "\u212a", "Vi\u00ea\u0323t Nam", "--12"])
    )
    text = draw(st.sampled_from([str, str.lower, str.upper, str.title]))(text)
    text = unicodedata.normalize(draw(st.sampled_from(["NFC", "NFD"])), text) if draw(st.booleans()) else text
    ending = draw(st.sampled_from(["", "", "", "", ".0", ".000", ".", ".01", " .0", ". 0", "0", "\u0301"]))
    return draw(SPACES) + text.replace(" ", draw(SPACES)) + ending + draw(SPACES)


def test_categories_are_found_as_the_readers_find_them(tmp_path):
    code = Loaded(echo(4, columns=COLUMNS), tmp_path).function("code")
    code.restype, matchers = ctypes.c_float, list(map(matcher, COLUMNS))

    @settings(max_examples=1500)
    @given(spellings() | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=3))
    def check(text):
        np.testing.assert_array_equal(
            *zip(*((code(n, text.encode()), matchers[n](text)) for n in (1, 2, 3)), strict=True)
        )

    check()
    assert [code(1, name.encode()) for name in CATEGORIES] == list(range(len(CATEGORIES)))
    assert math.isnan(code(1, None))
    assert {code(1, b"Z\xfcrich"), code(1, b"\xf0"), code(1, b"\x80" * 9), code(0, b"3"), code(99, b"3")} == {
        -1
    }


def test_an_origin_is_subtracted_in_double_precision(tmp_path):
    origins = np.array([1.7e15, -123456789.25, 2.0**30, 19_600.0, 1e-3, 0])
    columns = (*(Column(origin=origin) for origin in origins[:-1].tolist()), Column("date"))
    library, rng = Loaded(echo(6, columns=columns), tmp_path), np.random.default_rng(0)
    for spread in 10.0 ** rng.uniform(-12, -0.5, 300):
        row = origins + (abs(origins) + 1e-3) * spread * rng.normal(size=6)
        np.testing.assert_array_equal(
            library.predict(row)[1][[0, 1, 2, 3, 5]], np.float32(row - origins)[[0, 1, 2, 3, 5]]
        )
    for far in (0, -1, 1e-300, 3e38):
        np.testing.assert_allclose(
            library.predict(np.full(6, far, float))[1], far - origins, rtol=2e-7, atol=1e-37
        )
    assert library.predict(np.full(6, np.nan))[1].tolist() == [0.5] * 6
    assert {library.predict(np.full(6, x))[0] for x in (np.inf, -np.inf, 4e38, 1e300)} == {Fault.BAD_INPUT}


@pytest.mark.parametrize(
    "image", [ImageFormat(3, 12, 9), ImageFormat(3, 5, 32, True), ImageFormat(1, 28, 28)], ids=str
)
def test_photos_become_the_same_bytes_as_in_predict(tmp_path, image):
    library = Loaded(echo(math.prod(image.shape), image=image), tmp_path)
    widest, tallest = library.macro("MAX_WIDTH"), library.macro("MAX_HEIGHT")
    sizes = [(image.height, image.width), (1, 1), (480, 640), (3, widest), (tallest, 2)]
    for photo in photos(*sizes, *np.random.default_rng(0).integers(1, 100, (40, 2))):
        height, width, _ = photo.shape
        pixels = read_pixels(photo, image)
        wanted = (pixels if image.channels_last else pixels.transpose(2, 0, 1)).ravel()
        np.testing.assert_array_equal(library.predict(photo, width, height, 3 * width)[1], wanted)
    bottom_up = photo[::-1].copy()
    np.testing.assert_array_equal(library.predict(bottom_up[-1], width, height, -3 * width)[1], wanted)
    np.testing.assert_array_equal(library.predict(wanted, name="predict_features")[1], wanted)
    for wrong in [
        (0, 1, 3),
        (1, -1, 3),
        (widest + 1, 1, 3 * widest + 3),
        (1, tallest + 1, 3),
        (2, 2, 5),
        (1, 2, -(2**31)),
    ]:
        assert library.predict(photo, *wrong)[0] == Fault.BAD_INPUT


@pytest.mark.parametrize("features", [1, 3, 8, 21])
def test_what_predict_refuses_is_refused(tmp_path, features):
    model = perceptron((features, 4, 2), ("a", "b"))
    library, row = Loaded(model, tmp_path), np.ones(features, np.float32)
    assert library.predict(row)[0] >= 0
    assert library.predict(row, scratch_bytes=library.macro("SCRATCH_BYTES") - 1)[0] == Fault.SMALL_SCRATCH
    for position in range(features):
        for bad in (np.nan, np.inf, -np.inf):
            assert library.predict(np.where(np.arange(features) == position, bad, row))[0] == Fault.BAD_INPUT


def test_an_answer_that_overflows_is_refused(tmp_path):
    model = perceptron((2, 1))
    model.predictor.write({"0/weight": np.full((2, 1), 10, np.float32)})
    assert Loaded(model, tmp_path).predict(np.full(2, 3e38, np.float32))[0] == Fault.OVERFLOW


def test_threads_share_a_library_and_keep_their_denormals(tmp_path):
    case = native_cases.script("mixed")
    library = Loaded(case.model, tmp_path)

    def answers(_):
        found = [library.predict(row) for row in np.float32(case.rows)]
        assert np.float32(1e-30) * np.float32(1e-10) > 0
        return found

    with ThreadPoolExecutor(4) as pool:
        for found in list(pool.map(answers, range(100))):
            case.assert_answers(*zip(*found, strict=True))


@pytest.mark.parametrize("side_file", ["main.h", "main.cs"])
def test_a_users_own_file_is_never_replaced(tmp_path, side_file):
    (tmp_path / side_file).write_text("mine")
    with pytest.raises(NetsharpError, match=rf"would replace .*{side_file}, which netsharp didn't write"):
        echo(2).export(tmp_path / "main.o")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(side_file, "mine")]


def test_a_second_export_replaces_the_first(tmp_path):
    echo(2).export(tmp_path / "m.o")
    header = tmp_path / "m.h"
    header.write_bytes(b"\xef\xbb\xbf" + header.read_bytes().replace(b"\n", b"\r\n"))  # as an editor saves it
    echo(3).export(tmp_path / "m.o")
    assert "#define M_FEATURES 3" in header.read_text()


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("libChurn v2.so", "churn_v2"),
        ("2024.o", "model_2024"),
        ("café.o", "cafe"),
        ("-.o", "model"),
        ("模型.o", "model_[0-9a-f]{8}"),
    ],
)
def test_symbols_take_the_files_name(tmp_path, name, prefix):
    assert re.search(f"call {prefix}_predict ", echo(2).export(tmp_path / name)[1])


@pytest.mark.parametrize(
    ("name", "target", "complaint"),
    [
        ("m.o", "pi", 'no target "pi"; use win-x64'),
        ("m.o", "mips-unknown-linux-gnu", "no target"),
        ("m.o", "x86_64-none-eabi", "no target"),
        ("m.o", "wasm32-linux-gnu", "no target"),
        ("m.so", "win-x64", r"must end in \.dll or \.o"),
        ("m.so", "cortex-m4", r"must end in \.o"),
        ("m.wasm", "host", "must end in"),
        ("missing/m.o", None, "cannot write"),
    ],
)
def test_mistakes_are_named(tmp_path, name, target, complaint):
    with pytest.raises(NetsharpError, match=complaint):
        echo(2).export(tmp_path / name, target)
    assert not list(tmp_path.iterdir())


def test_only_a_library_needs_the_link_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(linking, "find_spec", lambda name: None)
    with pytest.raises(NetsharpError, match="`link` extra"):
        echo(2).export(tmp_path / "m.so")
    assert echo(2).export(tmp_path / "m.o")


@pytest.mark.parametrize(
    ("name", "triple", "start"),
    [
        ("m.so", "aarch64-linux-android", b"\x7fELF\2"),
        ("m.so", "armv7-linux-gnueabihf", b"\x7fELF\1"),
        ("m.so", "x86_64-unknown-linux-musl", b"\x7fELF\2"),
        ("m.dll", "x86_64-pc-windows-msvc", b"MZ"),
        ("m.dll", "aarch64-pc-windows-msvc", b"MZ"),
        pytest.param("m.dylib", "aarch64-apple-darwin", b"\xcf\xfa", marks=native_cases.links_for_macos),
        ("m.o", "thumbv6m-none-eabi", b"\x7fELF\1"),
        ("m.o", "thumbv7m-none-eabi", b"\x7fELF\1"),
        ("m.o", "thumbv8m.main-none-eabihf", b"\x7fELF\1"),
    ],
)
@pytest.mark.slow
def test_triples(tmp_path, name, triple, start):
    native_cases.table().model.export(tmp_path / name, triple)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_training_again_on_the_same_columns_keeps_the_signature():
    def signature(rare_rows, spelling="plus", common="basic"):
        plans = [common] * 60 + ["plus"] * 39 + [spelling] + [f"rare {n}" for n in range(rare_rows)]
        X = [{"plan": plan, "age": n % 7} for n, plan in enumerate(plans)]
        schema = LinearRegression().fit(X, np.arange(len(X)) % 7).model_.schema
        return Interface("model", schema).signature

    assert signature(0) == signature(2) == signature(5) == signature(2, "PLUS") != signature(2, common="free")


def test_saving_a_model_keeps_its_signature(tmp_path):
    columns = (Column("category", ("a", "b")), Column("date", origin=7.0))
    for model in (echo(2, columns=columns), echo(4, image=ImageFormat(1, 2, 2))):
        model.save(tmp_path / "model")
        signatures = {Interface("model", x.schema).signature for x in (model, load(tmp_path / "model"))}
        assert len(signatures) == 1
