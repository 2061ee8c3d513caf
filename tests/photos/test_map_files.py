import zipfile

import pytest
from PIL import Image

from netsharp.data.photos import find_photos, holds_photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError


@pytest.fixture
def write_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()
    Image.new("L", (2, 2), 10).save("set/dark one.png")
    Image.new("L", (2, 2), 200).save("set/light.png")
    with zipfile.ZipFile("set/all.zip", "w") as archive:
        archive.write("set/light.png", "in/light.png")

    def write_map(text):
        (tmp_path / "set" / "map.txt").write_bytes(text.encode())
        return "set/map.txt"

    return write_map


@pytest.mark.parametrize(
    "text",
    [
        "set/dark one.png\t3\nset/light.png\t0\n",
        "\ufeff\r\nset\\dark one.png\t3\r\n\r\nset\\light.png\t0 ",
        "dark one.png\t3\nlight.png\t0\n",
        'a\t".../dark one.png"\t3\nb\t.../all.zip@/in/light.png\t0\n',
    ],
)
def test_every_way_to_name_the_photos(write_map, text):
    path = write_map(text)
    assert holds_photos(path)
    dataset = find_photos(path, labelled=True).decoded(ImageFormat(1, 1, 1))
    assert (dataset.features.ravel().tolist(), dataset.labels.tolist()) == ([10, 200], [3, 0])
    assert find_photos(path, labelled=False).labels is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("set/light.png 0", "expected a path, a tab and a class's number"),
        ("set/light.png\t-1", "expected a path"),
        ("set/gone.png\t0", "there is no file set/gone.png"),
        ("set/all.zip@/light.png\t0", 'set/all.zip holds no "light.png"'),
    ],
)
def test_a_faulty_line_is_named(write_map, line, message):
    with pytest.raises(NetsharpError, match=f"map.txt line 2: {message}"):
        find_photos(write_map(f"set/light.png\t0\n{line}"), labelled=True)


def test_a_table_of_words_is_no_map(write_map):
    assert not holds_photos(write_map("light\t0\n"))
