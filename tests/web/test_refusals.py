"""Bad input gets a 4xx that names the field, and the limits hold."""

import gzip
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

from netsharp.data.schema import Column
from netsharp.model import Model, Schema
from netsharp.web import exchange

JSON, CSV, FORM = "application/json", "text/csv", "multipart/form-data; boundary=b"
HEADER = "age,plan,member,joined\n"
PART = (
    '--b\r\nContent-Disposition: form-data; name="{}"; filename="t.csv"\r\n\r\n' + HEADER + "1,plus,no,\r\n"
)


def assert_refused(reply, status, field, words):
    assert (reply.status_code, reply.json()["field"]) == (status, field), reply.text
    assert words in reply.json()["detail"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("age", "41", 'a number within float32\'s range, or null for a gap, found the text "41"'),
        ("age", "41%", "12% may be 12 or 0.12"),
        ("age", True, "found true"),
        ("age", 1e39, "found 1e+39"),
        ("plan", ["plus"], "found a list of 1 value"),
        ("member", 2, "true or false"),
        ("joined", "01/02/2024", 'a date such as "2024-12-31"'),
        ("joined", "2023-02-30", 'or null for a gap, found the text "2023-02-30"'),
        ("joined", 19_000, "found 19000"),
    ],
)
def test_a_bad_cell_is_named(churn, row, name, value, words):
    reply = churn.post("/predict", json={"rows": [row, {**row, name: value}]})
    assert_refused(reply, 422, f"rows[1].{name}", words)


def test_a_row_without_names_is_counted_from_0(serve, linear):
    columns = (Column(), Column("date"))
    client = serve(linear(Schema("regress", 2, columns=columns), np.array([[9.0], [0.0]])))
    for cells, field, words in [
        ([1, "2023-02-30"], "rows[1][1]", "expected a date"),
        ([3e38, "2023-02-03"], "rows[1]", "rows[1]: the model's answer overflowed"),
    ]:
        reply = client.post("/predict", json={"rows": [[1, "2023-02-03"], cells]})
        assert_refused(reply, 422, field, words)


def test_a_column_that_one_row_lacks_is_no_gap(churn, row):
    other = {"Agee" if name == "age" else name: value for name, value in row.items()}
    reply = churn.post("/predict", json={"rows": [*[row] * 6000, other]})
    assert_refused(reply, 422, "rows[6000].age", 'needs: "age"; it has "Agee"')


BODIES = {
    "empty": (JSON, "", 400, "body", "not valid JSON"),
    "not UTF-8": (JSON, b"\xff", 400, "body", "not valid JSON"),
    "NaN": (JSON, '{"rows": [{"age": NaN}]}', 400, "body", "write a gap as null"),
    "deep": (JSON, "[" * 100_000 + "]" * 100_000, 400, "body", "not valid JSON"),
    "bare row": (JSON, '{"age": 1}', 422, "rows", '{"rows": [{"column": value, ...}, ...]}'),
    "list": (JSON, '{"rows": [[1]]}', 422, "rows[0]", 'an object with "age"'),
    "many rows": (JSON, json.dumps({"rows": [0] * 100_001}), 422, "rows", "limit of 100,000"),
    "curl's default": (
        "application/x-www-form-urlencoded",
        "{}",
        415,
        "Content-Type",
        "send application/json",
    ),
    "photo": ("image/png", "", 415, "Content-Type", "takes a table"),
    "disguised photo": (CSV, b"\x89PNG", 415, "body", "is a photo"),
    "word": (CSV, HEADER + "1,plus,no,\nold,plus,no,", 422, "body", 'line 3, column "age"'),
    "few columns": (CSV, "age,plan,member\n1,plus,no", 422, "body", '"joined"'),
    "packed": (CSV, gzip.compress(HEADER.encode()), 422, "body", "uncompressed"),
    "many lines": (CSV, HEADER + "1,?,?,?\n" * 100_001, 422, "body", "limit of 100,000 rows"),
    "blank lines": (CSV, "x," * 5000 + HEADER + "\n" * 50_000, 422, "body", "no rows"),
    "long line": (CSV, "," * 200_000, 413, "body", "a line of over"),
    "cut form": (FORM, PART.format("file"), 400, "body", "cut short"),
    "no boundary": ("multipart/form-data", "x", 400, "body", "boundary"),
    "other field": (FORM, PART.format("table") + "--b--", 422, "table", 'only one is "file"'),
    "two tables": (FORM, PART.format("file") * 2 + "--b--", 422, "file", "at most 1 file"),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_bad_body(churn, case):
    kind, body, *expected = BODIES[case]
    assert_refused(churn.post("/predict", content=body, headers={"Content-Type": kind}), *expected)


def test_a_model_without_fills_refuses_gaps_and_answers_that_overflow(serve, linear):
    client = serve(linear(Schema("regress", 300)), 5_000_000)
    assert_refused(
        client.post("/predict", json={"rows": [[None] * 300]}), 422, "rows[0][0]", "no value to put"
    )
    assert_refused(client.post("/predict", json={"rows": [[3e38] * 300]}), 422, "rows[0]", "overflowed")
    assert_refused(
        client.post("/predict", json={"rows": [[[]] * 1_000_000]}), 413, "body", "lists and objects"
    )


def test_bad_photos(colours, folder):
    good = ("file", ("good.png", (folder / "green.png").read_bytes()))
    path = ("file", ("path.png", str(folder / "green.png").encode()))
    assert_refused(reply := colours.post("/predict", files=[good, path]), 422, "file", "path.png (not one of")
    assert str(folder) not in reply.text
    Image.new("1", (10_000, 10_000)).save(huge := io.BytesIO(), "PNG")
    assert_refused(colours.post("/predict", files={"file": huge.getvalue()}), 422, "file", "10,000 x 10,000")
    assert_refused(colours.post("/predict", files=[good] * 257), 422, "file", "at most 256")
    assert_refused(colours.post("/predict", json={"rows": []}), 415, "Content-Type", "takes photos")


def test_the_size_is_limited_with_or_without_a_length(churn):
    headers, body = {"Content-Type": JSON}, b'{"rows": []}'.ljust(1_000_000)
    assert churn.post("/predict", content=iter([body]), headers=headers).status_code == 200
    for content in (body + b" ", iter([body, b" "])):
        assert_refused(churn.post("/predict", content=content, headers=headers), 413, "body", "1 MB")
    reply = churn.post(
        "/predict", content=gzip.compress(body), headers={**headers, "Content-Encoding": "gzip"}
    )
    assert_refused(reply, 415, "Content-Encoding", "uncompressed")


def test_other_sites_and_other_routes(churn):
    for host in ("localhost", "LOCALHOST:80", "[::1]:8000"):
        assert churn.get("/health", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200
    for host in ("example.test", "127.0.0.1.example.test", "[", ""):
        assert_refused(churn.get("/health", headers={"Host": host}), 403, "Host", "only to localhost")
    for origin in ("http://example.test", "http://localhost:1", "null"):
        assert_refused(churn.post("/predict", headers={"Origin": origin}), 403, "Origin", "other site")
    assert_refused(churn.get("/docs"), 404, "path", "POST /predict")
    assert_refused(churn.get("/predict"), 405, "path", "POST /predict")


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)


def test_headers_cannot_go_on_for_ever(churn):
    with connect(churn) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nLong: ".ljust(65_537, b"a"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http_2_is_declined_and_the_body_kept(churn, row, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for count in (1, 2000):
        body = json.dumps({"rows": [row] * count}).encode()
        reply = churn.post(
            "/predict", content=iter([body]) if chunked else body, headers=offer | {"Content-Type": JSON}
        )
        assert reply.json() == churn.post("/predict", json={"rows": [row] * count}).json()


@pytest.mark.parametrize(
    ("start", "status"), [(b"POST /predict", b"200"), (b"CONNECT /", b"400"), (b"?", b"400")]
)
def test_a_request_that_arrives_in_one_piece(churn, start, status):
    head = b" HTTP/1.1\r\nHost: localhost\r\nConnection: close, upgrade\r\nUpgrade: h2c\r\n"
    head += b"Content-Type: application/json\r\nContent-Length: 11\r\n\r\n"
    with connect(churn) as connection:
        connection.sendall(start + head + b'{"rows":[]}')
        assert connection.recv(12) == b"HTTP/1.1 " + status


def test_stalled_uploads_give_up_their_places(churn, monkeypatch):
    monkeypatch.setattr(exchange, "PATIENCE_SECONDS", 0.1)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
    head += b"Content-Length: 900000\r\n\r\n"
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(churn)) for _ in range(exchange.PLACES + 2)]
        for connection in connections:
            connection.sendall(head + b"1" * 70_000)
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 408"}
    assert churn.post("/predict", content=HEADER + "1,,,", headers={"Content-Type": CSV}).status_code == 200


def test_long_work_holds_up_neither_health_nor_a_row(serve, linear, monkeypatch):
    client, answers = serve(linear(Schema("regress", 3))), Model.run
    started, released = threading.Event(), threading.Event()

    def slowly(model, dataset):
        if dataset.rows > 1:
            started.set()
            assert released.wait(30)
        return answers(model, dataset)

    monkeypatch.setattr(Model, "run", slowly)
    with ThreadPoolExecutor(12) as pool:
        long = [pool.submit(client.post, "/predict", json={"rows": [[1, 2, 3]] * 5000}) for _ in range(12)]
        assert started.wait(30)
        quick = [client.get("/health"), client.post("/predict", json={"rows": [[1, 2, 3]]})]
        assert not any(job.done() for job in long)
        released.set()
    assert {reply.status_code for reply in [*quick, *(job.result() for job in long)]} == {200}
