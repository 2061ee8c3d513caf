"""The studio's routes: uploads, previews, checks and runs."""

import gzip
import hashlib
import io
import json
import os
import re
import shlex
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest

from netsharp.api.models import load
from netsharp.cli import main
from netsharp.errors import Message, NetsharpError, Option, reword
from netsharp.views.controls import as_control
from netsharp.web.pages import STATIC
from netsharp.web.studio import access as callers
from netsharp.web.studio import uploads, workspace
from netsharp.web.studio.worker import READER

SCRIPT = "input Data auto;\nhidden H [8] from Data all;\noutput Result auto from H all;\n"


def upload(studio, content, name="table.csv"):
    return studio.post("/api/data", files={"file": (name, content)}).raise_for_status().json()["id"]


def look(studio, data, **reading):
    return studio.put(f"/api/data/{data}", json=reading).raise_for_status().json()


def submit(studio, data, script=None, reading=None, **method):
    order = {"data": data, "script": script, "reading": reading or {}, "method": method}
    return studio.post("/api/runs", json=order).raise_for_status().json()["id"]


def wait_for(studio, number, condition=lambda run: run["status"] not in ("waiting", "running")):
    for _ in range(1200):
        overview = studio.get("/api/runs", params={"shown": number}).json()
        run = next(run for run in overview["runs"] if run["id"] == number) | overview["shown"]
        if condition(run):
            return run
        time.sleep(0.05)
    raise AssertionError(run)


@pytest.fixture
def customers(studio, folder):
    return upload(studio, (folder / "customers.csv").read_bytes(), "customers.csv")


def test_the_preview_is_what_training_would_make_of_the_file(studio, customers):
    found = look(studio, customers)
    assert (found["task"], found["rows"], found["labelAt"]) == ("classify", 120, 4)
    assert [column["kind"] for column in found["columns"].values()] == [
        "number",
        "category",
        "boolean",
        "date",
    ]
    assert found["columns"]["0"]["missing"] == 14
    assert [name for name, _ in found["bars"]] == ["left", "stayed"]

    found = look(studio, customers, label="age", ignore=["joined"])
    assert (found["task"], list(found["columns"])) == ("regress", ["1", "2", "4"])
    assert sum(rows for _, rows in found["bars"]) == found["rows"] == 106
    assert studio.get("/api/data").json()[0]["reading"] == {"label": "age", "ignore": ["joined"]}


def test_a_table_shows_its_rows_before_a_label_is_chosen(studio):
    found = look(studio, upload(studio, b"size;price\n1,5;10\n2,5;20\n"))
    assert found["needsLabel"]
    assert (found["names"], found["sample"]) == (["size", "price"], [["1,5", "10"], ["2,5", "20"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"label,x\na,1\na,2\n", "only one class"), (b"\0\0\1\1", "IDX")],
)
def test_a_bad_file_is_explained(studio, content, message):
    found = look(studio, upload(studio, content))
    assert message in found["problem"]
    assert "task" not in found


def test_idx_images_come_with_their_labels(studio):
    images = b"\0\0\x08\3" + np.array([20, 16, 16], ">u4").tobytes() + bytes(range(256)) * 20
    labels = b"\0\0\x08\1" + np.array([20], ">u4").tobytes() + b"\0\1" * 10
    files = [("file", ("a-labels-idx1-ubyte", labels)), ("file", ("a-images-idx3-ubyte", images))]
    found = look(studio, studio.post("/api/data", files=files).json()["id"])
    assert (found["size"], len(found["pictures"])) == ([16, 16], 20)
    refused = studio.post("/api/data", files=[("file", ("a.csv", b"1")), ("file", ("b.csv", b"2"))])
    assert "one file at a time" in refused.json()["detail"]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("../../up.csv", "up.csv"),
        ("C:\\Users\\me\\Kunden Süd.csv", "Kunden Süd.csv"),
        (".record.json", "record.json"),
        ("$(x);'.csv", "_(x)__.csv"),
        ("NUL.csv", "_NUL.csv"),
        ("..", "data"),
        ("x" * 400 + ".csv", "x" * 46 + ".csv"),
    ],
)
def test_an_upload_stays_in_its_folder(studio, tmp_path, name, kept):
    upload(studio, b"label,x\n", name)
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"studio/data/1/.record.json", f"studio/data/1/{kept}"}


def test_uploads_are_limited_packed_and_unpacked(studio, monkeypatch, tmp_path):
    monkeypatch.setattr(uploads, "MOST_BYTES", 20_000)
    monkeypatch.setattr(uploads, "MOST_UNPACKED_BYTES", 100_000)
    text, archive = b"1,2\n" * 30_000, io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("table.csv", text)
    pl.DataFrame({"x": [1] * 60_000}).write_csv(zstd := io.BytesIO(), compression="zstd")
    pl.DataFrame({"x": [True] * 30_000}).write_parquet(many := io.BytesIO())
    pl.DataFrame({"x": ["long" * 1000] * 30}).write_parquet(long := io.BytesIO())
    zipfile.ZipFile(empty := io.BytesIO(), "w").close()
    packed = [file.getvalue() for file in (archive, zstd, many, long)]
    for content in (text, gzip.compress(text), gzip.compress(text * 10) + empty.getvalue(), *packed):
        reply = studio.post("/api/data", files={"file": ("big", content)})
        assert (reply.status_code, "limit" in reply.json()["detail"]) == (413, True)
    assert studio.post("/api/data", content=iter([b"no length"])).status_code == 411
    assert not list((tmp_path / "studio" / "data").iterdir())


@pytest.mark.parametrize(
    "headers", [{"Host": "example.com"}, {"Origin": "http://example.com"}, {"Sec-Fetch-Site": "cross-site"}]
)
def test_other_sites_are_refused(studio, headers):
    assert studio.post("/api/data/demo", headers=headers).status_code == 403
    assert studio.get("/api/runs", headers=headers).status_code == 403
    assert studio.get("/api/data").json() == []


@pytest.mark.linux("it lists the owners of sockets")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]"])
def test_other_users_are_refused(studio, monkeypatch, host):
    own, host = os.geteuid(), host if Path("/proc/net/tcp6").exists() else "127.0.0.1"

    def ask():
        url = f"http://{host}:{studio.base_url.port}/api/data"
        return httpx.get(url, headers={"Host": "localhost"}, trust_env=False)

    assert ask().status_code == 200
    monkeypatch.setattr(callers.os, "geteuid", lambda: own + 1)
    assert "another user" in ask().json()["detail"]


def test_where_users_cannot_be_told_apart_only_the_printed_address_lets_one_in(start_studio, monkeypatch):
    monkeypatch.setattr(callers.platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    assert callers.new_key() != callers.new_key()
    with start_studio() as owner, httpx.Client(base_url=owner.base_url, trust_env=False) as stranger:
        assert owner.get("/api/data").status_code == 200
        for path in ("/", "/api/data", "/?key=", "/?key=wrông"):
            assert "the whole address" in stranger.get(path).json()["detail"]
        assert stranger.post("/api/data", content=b"label,x\n").status_code == 403


@pytest.mark.posix("modes")
def test_a_folder_that_others_can_read_still_keeps_uploads_private(start_studio, tmp_path):
    (tmp_path / "studio").mkdir(0o755)
    with start_studio() as studio:
        upload(studio, b"label,x\n")
    assert (tmp_path / "studio/data/1").stat().st_mode & 0o77 == 0


def test_the_end_of_the_reading_process_leaves_the_studio_usable(studio, customers):
    assert READER.run(os.getpid) != os.getpid()
    with pytest.raises(NetsharpError, match="lack of memory"):
        READER.run(os._exit, 9)
    assert look(studio, customers)["rows"] == 120


@pytest.mark.parametrize(
    ("heading", "cell", "advice"),
    [
        ("Customer ID", lambda n: 1000 + n, "to use it, set its kind to Number"),
        ("it's text", lambda n: f"word {n}", "to use it, set its kind to Text"),
        (
            "x",
            lambda n: n / 7 if n != 9 else "oops",
            "kind to Number to read such words as missing, or set its",
        ),
        ("x", lambda n: f"{1 + n % 11}/12/2020", "set Date order to Day first or Month first under"),
        ("x", lambda n: f'"1,{100 + n}"', "set Decimal mark to Point or Comma under"),
        ("leak", lambda n: n % 2, "leave it out under Columns"),
    ],
)
def test_advice_names_the_page_s_controls(studio, heading, cell, advice):
    lines = [f"label;size;{heading}", *(f"{n % 2};{n % 7};{cell(n)}" for n in range(200))]
    found = look(studio, upload(studio, "\n".join(lines).encode()))
    said = " ".join([found.get("problem", ""), *found["notes"]])
    assert advice in said
    assert "--" not in said


def test_advice_leaves_the_user_s_text_alone():
    assert (
        reword(Message('no column "pass --label x" for ', Option("label")), as_control)
        == 'no column "pass --label x" for Label'
    )


@pytest.mark.parametrize("method", [{"net": "other.nn"}, {"test": "other.csv"}, {"epochs": "--test"}])
def test_a_run_cannot_name_a_file(studio, customers, method):
    reply = studio.post("/api/runs", json={"data": customers, "method": method})
    assert (reply.status_code, reply.json()["field"]) == (422, *method)


def test_a_map_file_cannot_bring_other_files_in(studio, folder):
    lines = f"{folder / 'red.jpg'}\t0\n{folder / 'green.png'}\t1\n"
    reply = studio.post("/api/data", files={"file": ("map.txt", lines.encode())})
    assert "only names photos" in reply.json()["detail"]
    assert studio.get("/api/data").json() == []


def test_diagnostics_are_placed_as_a_browser_counts(studio):
    script = "// 😀\ninput Data [4];\noutput Result [2] from Dta all;"
    check = studio.post("/api/check", json={"script": script}).json()
    (found,) = check["diagnostics"]
    assert script.encode("utf-16-le")[2 * found["from"] : 2 * found["to"]].decode("utf-16-le") == "Dta"
    assert (found["line"], check["diagram"]) == (3, None)


def test_a_script_is_fitted_to_the_data(studio, customers):
    def check(script, data):
        return studio.post("/api/check", json={"script": script, "data": data}).json()

    assert "auto sizes need data" in check(SCRIPT, None)["diagram"]
    assert "65 weights in all" in check(SCRIPT, customers)["diagram"]  # the plan's three categories count
    misfit = check(SCRIPT.replace("Data auto", "Data [9]"), customers)
    assert "the data has 6 features" in misfit["diagnostics"][0]["message"]
    assert misfit["diagram"]


def test_every_example_fits_its_data(studio, customers, photo_zip):
    photos = upload(studio, photo_zip({"red": (250, 0, 0), "blue": (0, 0, 250)}), "photos.zip")
    for data, count in ((customers, 3), (photos, 4), (studio.post("/api/data/demo").json()["id"], 4)):
        starters = look(studio, data)["starters"]
        assert len(starters) == count
        for script in starters.values():
            assert (
                studio.post("/api/check", json={"script": script, "data": data}).json()["diagnostics"] == []
            )


def test_the_command_shown_repeats_the_run_after_a_restart(start_studio, folder, tmp_path, monkeypatch):
    content = (folder / "customers.csv").read_bytes().replace(b"label", b"--it's $HOME")
    with start_studio() as studio:
        number = submit(studio, upload(studio, content), SCRIPT, {"label": "--it's $HOME"}, epochs=3, seed=5)
        before = wait_for(studio, number)
    with start_studio() as studio:
        run = wait_for(studio, number)
        model = studio.get(f"/api/runs/{number}/model").content
    assert (run, run["status"], run["script"]) == (before, "done", SCRIPT)

    monkeypatch.chdir(tmp_path / "studio")
    command = run["command"]
    if os.name == "nt":  # from PowerShell's quoting
        command = command.replace("\\", "/").replace("''", "'\\''")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(command)[1:])
    assert Path("run-1.netsharp").read_bytes() == model


@pytest.mark.posix("its shell")
def test_a_command_is_safe_to_paste():
    words = ["", "it's", "a\x1b[201~\x03$(id)\n", "\u202e7 Süd"]
    line = workspace.command_line(words)
    assert line.isprintable()
    printed = subprocess.check_output(["bash", "-c", f"printf '%s|' {line}"]).decode()
    assert printed.split("|")[1:-1] == words


def test_powershell_gets_text_as_text(monkeypatch):
    monkeypatch.setattr(workspace.sys, "platform", "win32")
    line = workspace.command_line(["train", "data\\1\\a.csv", "--label", "it's $x"])
    assert line == "netsharp train data\\1\\a.csv --label 'it''s $x'"
    assert workspace.command_line(["a\nb"]) == "netsharp ('a'+[char]::ConvertFromUtf32(10)+'b')"


def test_runs_take_turns_stop_and_resume(studio, customers):
    endless, waiting = (submit(studio, customers, SCRIPT, epochs=10**6) for _ in range(2))
    wait_for(studio, endless, lambda run: run["hasCurves"])
    assert studio.delete(f"/api/data/{customers}").status_code == 409
    assert studio.get(f"/api/runs/{endless}/model").status_code == 409
    for number in (waiting, endless):
        studio.post(f"/api/runs/{number}/stop").raise_for_status()
    assert [wait_for(studio, number)["canResume"] for number in (waiting, endless)] == [False, True]

    studio.post(f"/api/runs/{endless}/resume").raise_for_status()
    assert wait_for(studio, endless, lambda run: "Resuming" in run["messages"])["status"] == "running"


def test_a_failed_run_leaves_the_next_one_alone(studio, customers, tmp_path):
    failing = submit(studio, customers, learner="knn", epochs=3)
    sound = submit(studio, customers, learner="knn", k=3)
    assert wait_for(studio, failing)["error"].startswith("--epochs is for networks")
    assert wait_for(studio, sound)["status"] == "done"

    panel = studio.get(f"/api/runs/{sound}/panel.json").json()
    assert panel["holdsRows"]
    rows = [dict(zip(panel["names"], row, strict=True)) for row in panel["examples"]]
    answers = studio.post(f"/api/runs/{sound}/predict", json={"rows": rows}).json()
    assert answers["predictions"] == load(tmp_path / "studio/runs/2/model.netsharp").predict(rows).tolist()

    exports = f"/api/runs/{sound}/exports"
    assert studio.post(exports, json={"suffix": ".nn"}).status_code == 422
    name = studio.post(exports, json={"suffix": ".o", "target": "pi64"}).json()["file"]
    archive = zipfile.ZipFile(io.BytesIO(studio.get(f"{exports}/{name}").content))
    assert sorted(archive.namelist()) == ["model.cs", "model.h", "model.o"]

    studio.delete(f"/api/runs/{sound}").raise_for_status()
    assert studio.post(f"/api/runs/{sound}/predict", json={"rows": rows}).status_code == 404
    assert submit(studio, customers, learner="linear") == sound + 1


def test_a_log_that_was_cut_in_a_line_hides_no_run(start_studio, tmp_path):
    with start_studio() as studio:
        leaky = "\n".join(["label,leak", *(f"{n % 2},{n % 2}" for n in range(200))])
        wait_for(studio, submit(studio, upload(studio, leaky.encode()), learner="linear"))
        assert "leave it out under Columns" in studio.get("/api/runs/1/results").json()
    log = tmp_path / "studio/runs/1/log.jsonl"
    log.write_bytes(b'{"event": "st' + log.read_bytes())
    with start_studio() as studio:
        assert wait_for(studio, 1)["status"] == "done"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        pytest.param("terminate", 143, marks=pytest.mark.posix("SIGTERM")),
        ("kill", -9 if os.name == "posix" else 1),
    ],
)
def test_the_command_holds_its_folder_and_ends_its_run(folder, tmp_path, capsys, ending, status):
    arguments = ["studio", "--port", "0", "--folder", str(tmp_path)]
    with subprocess.Popen(
        [sys.executable, "-m", "netsharp", *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = re.search(r"(http://127\.0\.0\.1:\d+)\S*", process.stderr.readline())
            with httpx.Client(base_url=address[1], trust_env=False, timeout=60) as studio:
                studio.get(address[0])  # with its key, if it has one
                number = submit(
                    studio, upload(studio, (folder / "customers.csv").read_bytes()), SCRIPT, epochs=10**6
                )
                with pytest.raises(SystemExit, match=r"^1$"):
                    main(arguments)
                assert "if a studio is running" in capsys.readouterr().err
                wait_for(studio, number, lambda run: run["hasCurves"])
        finally:
            getattr(process, ending)()
        process.communicate(timeout=30)  # the reading process has this pipe too
        assert process.returncode == status
    for _ in range(600):
        if "--resume" in (tmp_path / "runs/1/messages.txt").read_text():
            break
        time.sleep(0.05)
    else:
        pytest.fail("the run went on")
    assert json.loads((tmp_path / "runs/1/.record.json").read_text())["status"] == "stopped"
    assert (tmp_path / "runs/1/model.netsharp.checkpoint").exists()


def test_the_bundle_was_built_from_these_sources():
    """If not, run `npm ci && npm run build` in frontend/."""
    root = Path(__file__).parents[2] / "frontend"
    own = sorted(path.relative_to(root).as_posix() for path in (root / "src").rglob("*.*"))
    names = [*own, "build.js", "package.json", "../src/netsharp/views/report.css"]
    digest = hashlib.sha256("".join((root / name).read_text("utf-8") for name in names).encode()).hexdigest()
    assert digest in (STATIC / "studio.js").read_text("utf-8")[:200]
    licences = (STATIC / "licences.txt").read_text("utf-8")
    for name, version in json.loads((root / "package.json").read_text())["dependencies"].items():
        assert f"{name} {version} (" in licences


def test_a_record_can_be_replaced_while_it_is_polled(tmp_path):
    def record(count):
        return workspace.DataRecord("a.csv", {"count": count})

    shelf = workspace.Workspace(tmp_path).data
    shelf.write(number := shelf.add(), record(0))
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [shelf.write(number, record(count)) for count in range(1, 50)])
        seen = [0]
        while not writing.done():
            seen.append(shelf.read(number).reading["count"])
        writing.result()
    assert seen == sorted(seen) and shelf.read(number) == record(49)


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"name": 3, "reading": {}}', b'{"name": "\xff", "reading": {}}']
)
def test_a_damaged_record_hides_only_itself(tmp_path, content):
    shelf, sound = workspace.Workspace(tmp_path).data, workspace.DataRecord("a.csv", {})
    shelf.write(shelf.add(), sound)
    (shelf.path(shelf.add()) / ".record.json").write_bytes(content)
    assert list(shelf.records()) == [(1, sound)]
