"""One photo, however it was saved, gives the pixels that a viewer shows."""

import io
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netsharp.data.photos import as_photos
from netsharp.data.photos.pixels import _reader
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.model.sources import photo_dataset

RGB = ImageFormat(3, 16, 24, channels_last=True)
CORNERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
UPRIGHT = CORNERS.repeat(32, 0).repeat(48, 1)
# How a camera stores the upright picture, for each value of the tag.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def saved(picture, form="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, form, **options)
    return file.getvalue()


def pixels(photo, image=RGB):
    return as_photos([photo]).decoded(image).features.reshape(image.shape).astype(int)


def assert_upright(photo):
    np.testing.assert_allclose(pixels(photo)[4::8, 6::12], CORNERS, atol=12)
    assert as_photos([photo]).typical_size == (64, 96)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(form, orientation):
    content = saved(STORED[orientation](UPRIGHT), form, orientation)
    assert_upright(content)
    assert_upright(Image.open(io.BytesIO(content)))


def test_heic_is_turned_once():
    """The file is UPRIGHT with orientation 6, which its encoder also wrote as HEIF's own rotation."""
    assert_upright(Path(__file__).with_name("sideways.heic"))


def test_without_the_extra_heic_stops_the_work_and_is_never_left_out(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    _reader.cache_clear()
    (tmp_path / "a").mkdir()
    for number in range(20):
        (tmp_path / "a" / f"{number}.png").write_bytes(saved(UPRIGHT))
    shutil.copy(Path(__file__).with_name("sideways.heic"), tmp_path / "a" / "9.jpg")
    with pytest.raises(NetsharpError, match=r'HEIC photos needs the `heic` extra.*pip install "\.\[heic\]"'):
        as_photos(tmp_path).decoded(RGB)


def test_avif_under_the_general_brand_and_big_tiff():
    assert_upright(saved(UPRIGHT, "AVIF").replace(b"ftypavif", b"ftypmif1", 1))
    assert_upright(saved(UPRIGHT, "TIFF", big_tiff=True))


@pytest.mark.parametrize(
    ("form", "mode"), [("BMP", "RGB"), ("GIF", "P"), ("PNG", "P"), ("JPEG", "CMYK"), ("TIFF", "CMYK")]
)
def test_formats_and_modes(form, mode):
    assert_upright(saved(Image.fromarray(UPRIGHT).convert(mode), form))


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_damaged_exif_is_ignored(form, exif):
    assert_upright(saved(UPRIGHT, form, exif=exif))


@pytest.mark.parametrize(("form", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bits_are_scaled(form, dtype):
    grey = noise(16, 24)
    content = saved((grey.astype(np.uint16) * 257).astype(dtype), form)
    assert (pixels(content) == grey[..., None]).all()
    assert as_photos(content).is_grey


def test_transparency_lies_on_white():
    layer = np.zeros((16, 24, 4), np.uint8)
    layer[:, :8, 3], layer[:, 8:16, 3] = 255, 128
    for photo in (layer, saved(layer), saved(Image.fromarray(layer).convert("LA"))):
        assert pixels(photo)[0, ::8].tolist() == [[0] * 3, [127] * 3, [255] * 3]
    assert (pixels(saved(Image.new("P", (5, 5)), transparency=0)) == 255).all()


@pytest.mark.parametrize("size", [(1, 1), (16, 24), (7, 201), (130, 9), (60, 25)])
def test_the_whole_photo_is_stretched_by_the_triangle_filter(size):
    picture = noise(*size, 3)
    narrowed = Image.fromarray(picture).resize((24, size[0]), Image.Resampling.BILINEAR)
    expected = np.asarray(narrowed.resize((24, 16), Image.Resampling.BILINEAR))
    for photo in (picture, saved(picture), saved(STORED[6](picture), orientation=6)):
        assert (pixels(photo) == expected).all()
    assert (pixels(picture, ImageFormat(3, 16, 24)) == expected.transpose(2, 0, 1)).all()


def test_grey_is_the_documented_sum_taken_before_stretching():
    picture = noise(40, 30, 3)
    grey = ((picture @ np.array([19595, 38470, 7471]) + 32768) >> 16).astype(np.uint8)
    assert (pixels(picture, ImageFormat(1, 9, 7)) == pixels(grey, ImageFormat(1, 9, 7))).all()


def test_a_large_jpeg_is_close_to_its_full_decoding():
    content = saved(Image.fromarray(noise(30, 40, 3)).resize((1203, 901)), "JPEG", 6)
    theirs = Image.open(io.BytesIO(content))
    assert np.abs(pixels(content) - pixels(theirs)).mean() < 3
    assert theirs.size == (1203, 901)


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize("image", [RGB, ImageFormat(3, 16, 24), ImageFormat(1, 16, 24)])
def test_an_array_gives_what_its_photos_give_one_by_one(channels, image):
    batch = noise(5, 16, 24, *channels)
    assert (as_photos(batch).decoded(image).features == as_photos(list(batch)).decoded(image).features).all()


def test_threads_keep_the_order_and_report_progress():
    contents = [saved(np.full((400, 400, 3), shade, np.uint8), "BMP") for shade in range(30)]
    reports = []
    dataset = as_photos(contents).decoded(RGB, 2, lambda *report: reports.append(report))
    assert dataset.features[:, 0].tolist() == list(range(30))
    assert reports == sorted(reports) and reports[-1] == (30, 30)


def png_claiming(width, height):
    content = saved(noise(2, 2))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "an empty file"),
        (b"<html>Not found</html>", "not one of JPEG, PNG"),
        (saved(UPRIGHT, "EPS"), "not one of JPEG, PNG"),
        (saved(noise(64, 64, 3), "JPEG")[:1500], "damaged or cut short"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "damaged"),
        (png_claiming(20_000, 20_000), "20,000 x 20,000 pixels, where the limit is 80 million"),
        (png_claiming(1, 70_000_000), "65,535 a side"),
        (saved(np.ones((4, 4), np.float32), "TIFF"), "no set range"),
        (
            saved(np.ones((4, 4), np.float32), "TIFF").replace(b"\1\0\0\0\x20", b"\1\0\0\0\x40"),
            "kind of TIFF",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_photo_is_named_with_its_fault(content, reason):
    with pytest.raises(NetsharpError, match=rf"X\[1\] \(.*{reason}"):
        as_photos([UPRIGHT, content]).decoded(RGB)


@pytest.mark.parametrize(
    "X", [noise(4, 9), [[1, 2]], [], ["a", "b"], noise(2, 8, 8) / 255, [noise(9)], "a.csv", None]
)
def test_tables_are_not_photos(X):
    assert as_photos(X) is None


def test_one_photo_in_memory_is_one_row():
    assert [as_photos(X).rows for X in (UPRIGHT, Image.fromarray(UPRIGHT), saved(UPRIGHT))] == [1, 1, 1]


def test_a_model_takes_flat_pixels_and_explains_the_rest():
    batch = noise(2, 16, 24, 3)
    flat = photo_dataset(batch.reshape(2, -1), ["a", "b"], RGB, 1)
    assert (flat.features == photo_dataset(batch, None, RGB, 1).features).all()
    for X, fault in [
        (batch / 255, "float64"),
        (list(batch / 255), "float64"),
        (batch.transpose(0, 3, 1, 2), r"\[2, 3, 16, 24\]"),
        (noise(2, 5), "5 features"),
        ([UPRIGHT, "a.jpg"], r"X\[1\] is not a photo"),
    ]:
        with pytest.raises(NetsharpError, match=fault):
            photo_dataset(X, None, RGB, 1)


def test_importing_the_package_leaves_pillow_alone():
    code = "import sys, netsharp.data.photos; sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
