"""Pictures of more than 8 bits keep the range that they use, and every route reads them alike."""

import io
import json
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import netsharp as ns
from netsharp.cli import main
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import ShapeError
from netsharp.model.schema import Schema
from netsharp.model.stored_schema import schema_from_json, schema_to_json

GREY = ImageFormat(1, 16, 16)


def saved(values, form="TIFF", **options):
    file = io.BytesIO()
    Image.fromarray(values).save(file, form, **options)
    return file.getvalue()


def ramps(count=6):
    """From 0 to 255, each picture brighter than the last."""
    noise = np.random.default_rng(0).integers(0, 56, (count, 16, 16))
    noise[:, 0, :2] = 0, 55
    return noise + np.linspace(0, 200, count, dtype=int)[:, None, None]


def fitted_pixels(contents, image=GREY):
    photos = as_photos(contents)
    return photos.decoded(photos.fitted(image)).features.reshape(-1, *image.shape).astype(int)


@pytest.mark.parametrize(
    ("dtype", "offset", "step", "form"),
    [
        ("<u2", 1024, 1, "PNG"),
        (">u2", 30_000, 16, "TIFF"),
        ("i4", -1000, 9, "TIFF"),
        ("f4", 0, 1e-9, "TIFF"),
        ("f4", 293, 0.01, "TIFF"),
    ],
)
def test_the_range_in_use_fills_the_bytes(dtype, offset, step, form):
    contents = [saved((offset + step * picture).astype(dtype), form) for picture in ramps()]
    assert (fitted_pixels(contents)[:, 0] == ramps()).all()
    assert as_photos(contents).is_grey


def deep_png(values):
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    chunks = b"IHDR" + header, b"IDAT" + lines, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def deep_tiff(values, is_packed):
    content = zlib.compress(values.astype("<u2").tobytes()) if is_packed else values.astype("<u2").tobytes()
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: 3, 279: len(content)}
    table = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return struct.pack("<4sI", b"II*\0", 8 + len(content)) + content + b"\x08\0" + table + bytes(4)


@pytest.mark.parametrize("form", ["RGB", "RGBA", "LA", "TIFF", "packed TIFF"])
def test_colour_keeps_its_low_bytes(form, tmp_path):
    shades = np.stack([ramps()] * 3 if form == "LA" else [ramps(), 255 - ramps(), ramps() // 2], -1)
    values = 1000 + shades[..., : 1 if form == "LA" else 3]
    if form.endswith("A"):
        values = np.concatenate([values, np.full((6, 16, 16, 1), 65535)], -1)
    contents = [deep_tiff(x, "packed" in form) if "TIFF" in form else deep_png(x) for x in values]
    image = as_photos(contents).fitted(ImageFormat(3, 16, 16, channels_last=True))
    assert (fitted_pixels(contents, image) == shades).all()
    (tmp_path / "first").write_bytes(contents[0])
    with Image.open(tmp_path / "first") as opened:
        assert (fitted_pixels([opened, opened], image) == shades[0]).all()


@pytest.mark.parametrize(
    ("dtype", "marks"), [("u2", [0, 65535, 61000]), ("f4", [np.nan, -3e38, np.inf, 9e4])]
)
def test_hot_pixels_and_marks_for_no_data_leave_room_for_the_rest(dtype, marks):
    values = (5000 + ramps()).astype(dtype)
    values[2, 0, : len(marks)] = marks
    means = fitted_pixels(list(map(saved, values)))[:, 0, 1:].mean((1, 2))
    assert (np.diff(means) > 4).all()


def test_a_photo_that_uses_its_sixteen_bits_looks_like_its_copy_in_eight():
    shades = 20 + ramps() // 2
    assert (fitted_pixels([saved((x * 257).astype("u2")) for x in shades])[:, 0] == shades).all()


@pytest.mark.parametrize("value", [0.0, 7.0, np.nan])
def test_pictures_of_one_value(value):
    photos = as_photos([saved(np.full((4, 4), value, "f4"))])
    schema = Schema("regress", 256, image=photos.fitted(GREY))
    assert schema_from_json(json.loads(json.dumps(schema_to_json(schema)))) == schema


def test_a_picture_outside_the_levels_is_named():
    image = replace(GREY, levels=((1000.0, 0.0), (1255.0, 255.0)))
    dataset = as_photos([saved((offset + ramps()[0]).astype("u2")) for offset in (1000, 9000)]).decoded(image)
    assert dataset.notes == (
        '''1 photo came out blank, with no values between the training photos' 1,000 and 1,255: "X[1]"''',
    )


@pytest.mark.parametrize(
    "levels", [[], [[1.0, 0.0]], [[2.0, 0.0], [1.0, 255.0]], [[1.0, 0.0], [2.0, 256.0]], [1.0, 2.0]]
)
def test_a_file_with_unsound_levels_is_refused(levels):
    stored = json.loads(json.dumps(schema_to_json(Schema("regress", 256, image=GREY))))
    stored["features"]["image"]["levels"] = levels
    with pytest.raises(ShapeError, match="levels"):
        schema_from_json(stored)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_saved_model_tells_dim_from_bright_alone_or_in_a_batch(dtype, tmp_path, capsys):
    rng, paths = np.random.default_rng(0), []
    for number in range(40):
        label = ["bright", "dim"][number % 2]
        paths.append(path := tmp_path / "scans" / label / f"{number}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(saved((rng.integers(1030, 1080, (8, 8)) + 60 * (label == "bright")).astype(dtype)))
    truths, saved_model = [path.parent.name for path in paths], tmp_path / "m.netsharp"

    def printed(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    printed("train", tmp_path / "scans", "--learner", "knn", "-o", saved_model)
    model = ns.load(saved_model)
    assert model.predict(paths).tolist() == truths
    for path, truth in zip(paths[:2], truths, strict=False):
        assert json.loads(printed("predict", saved_model, path, "--json"))["predictions"] == [truth]
        assert model.predict(Image.open(io.BytesIO(path.read_bytes()))).tolist() == [truth]
