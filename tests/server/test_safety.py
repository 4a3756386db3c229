"""Who may ask, how much, and what the server keeps to itself."""

import gzip
import io
import signal
import socket
import time
from unittest import mock

import openai
import openpyxl
import pytest

from benchmarks.requests import generated_requests
from seqtrain.server import limits
from seqtrain.server.refusals import ClientLeft
from seqtrain.server.served import Served
from tests.server.servers import LANGUAGES, as_a_command
from tests.support import finish

FOX = {"q": "red fox", "source": "en", "target": "de"}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def places_taken(server):
    lines = server.http.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("seqtrain_queue "))


def send_head(server, length, body=b"", more=""):
    connection = socket.create_connection(("127.0.0.1", server.port))
    head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n"
    connection.sendall(head.encode() + body)
    return connection


def begun(server, length):
    """A connection whose body the server is waiting for."""
    connection = send_head(server, length, more="Expect: 100-continue\r\n")
    assert b" 100 " in connection.recv(100)
    return connection


def test_another_address_needs_a_key_and_a_port_in_use_is_named(
    exported, refused, server, monkeypatch
):
    monkeypatch.setenv("SEQTRAIN_API_KEY", " ")
    assert "SEQTRAIN_API_KEY" in refused("serve", exported, "--host=0.0.0.0")
    assert f"port {server.port}" in refused("serve", exported, f"--port={server.port}")
    assert "has no effect" in refused("serve", exported, "--port=0", "train.max_updates=1")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "["}, 400),
    ],
    ids=str,
)
def test_other_sites_cannot_use_it(server, headers, status):
    answer = server.http.post("/translate", data=FOX, headers=headers)
    assert answer.status_code == status and "access-control-allow-origin" not in answer.headers


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": "a" * 10_001}, "10000 characters"),
        ({"q": ["a"] * 257}, "256 items"),
        ({"q": ["a" * 10_000] * 11}, "100,000 characters"),
        ({"alternatives": 9}, "equal to 8"),
        ({"q": "a" * limits.MIB}, "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_named(server, change, message):
    answer = server.http.post("/translate", json=FOX | change)
    assert answer.status_code == 400 and message in answer.json()["error"]


def test_a_large_body_and_a_compressed_file_are_refused_unread(server):
    with send_head(server, 10**9) as connection:
        assert b" 400 " in connection.recv(100)
    chunks = iter([b"q=" + b"a" * limits.MIB])
    assert "1 MiB" in server.http.post("/translate", content=chunks).text
    files = {"file": ("a.txt", gzip.compress(b"fox\n" * 1000))}
    assert "compressed" in server.http.post("/translate_file", data=FOX, files=files).text


def test_a_document_is_measured_before_it_is_parsed(server):
    def answer(name, content):
        return server.http.post("/translate_file", data=FOX, files={"file": (name, content)})

    def workbook(change):
        book, saved = openpyxl.Workbook(), io.BytesIO()
        book.active["A1"] = "red fox"
        change(book.active.cell(900_000, 10_000))
        book.save(saved)
        return saved.getvalue()

    assert "2 MiB" in answer("a.txt", "fox\n" * (limits.MIB + 1)).text
    long = answer("a.txt", "red\n\n" + "owl fox " * 600).json()["error"]
    assert "begins 'owl fox" in long and "1,024 tokens" in long
    assert "1,000,000 cells" in answer("a.xlsx", workbook(lambda c: setattr(c, "value", 1))).text
    styled = workbook(lambda cell: setattr(cell, "number_format", "0.0"))
    assert answer("a.xlsx", styled).json()["units"] == 1
    assert "1 MiB" in server.http.post("/translate_file", json={"q": "a" * limits.MIB}).text


def test_no_request_names_a_file_of_the_server(server, tmp_path):
    (tmp_path / "secret").write_text("owl")
    entity = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "file://{tmp_path}/secret">]>'
    unit = '<trans-unit id="1"><source>red &e;</source></trans-unit>'
    content = f'{entity}<xliff version="1.2"><file><body>{unit}</body></file></xliff>'
    answer = server.http.post("/translate_file", data=FOX, files={"file": ("a.xlf", content)})
    if answer.is_success:
        answer = server.http.get(answer.json()["translatedFileUrl"])
    assert "owl" not in answer.text.lower()
    assert server.http.get("/page/%2e%2e/app.py").status_code == 404


def test_a_full_queue_refuses_at_once_and_frees_the_places_of_those_who_leave(server, monkeypatch):
    def wait(self, examples, has_left):
        has_left.wait(60)
        raise ClientLeft

    monkeypatch.setattr(limits, "QUEUE", 2)
    request = server, 15, b"q=fox&target=de"
    with mock.patch.object(Served, "answers", wait), send_head(*request), send_head(*request):
        until(lambda: places_taken(server) == 2)
        refusal = server.http.post("/translate", json=FOX)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert server.http.get("/health").json() == {"status": "ok"}
    until(lambda: places_taken(server) == 0)
    with begun(server, 1000), begun(server, 1000):  # which send nothing
        assert server.http.post("/translate", json=FOX).is_success


def test_an_unforeseen_error_is_logged_without_the_text(server, monkeypatch, caplog):
    monkeypatch.setattr(Served, "examples", lambda self, texts: int(texts[0]))
    answer = server.http.post("/translate", json=FOX)
    assert answer.status_code == 500 and "ValueError" in caplog.text
    assert "red fox" not in caplog.text + answer.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["server", "zoo"])
def test_requests_from_the_description_get_no_500(request, name):
    server = request.getfixturevalue(name)
    models = [model.name for model in server.catalogue.models]
    statuses = set()
    for asked in generated_requests(server.http.get("/spec").json(), 120, models):
        answer = server.http.request(**asked)
        assert answer.status_code < 500, asked
        statuses.add(answer.status_code)
    assert statuses >= {200, 400, 404}


@pytest.mark.slow
def test_the_command_keeps_its_key_logs_no_text_and_finishes_on_sigterm(exported):
    bearer = {"Authorization": "Bearer sesame"}
    with as_a_command(exported, *LANGUAGES, env={"SEQTRAIN_API_KEY": "sesame"}) as server:
        post = server.http.post
        assert post("/translate", json=FOX).status_code == 403
        assert post("/translate", json={"api_key": "sésame"}).status_code == 403
        assert post("/translate", params=FOX | {"api_key": "sesame"}).json()["translatedText"]
        assert server.http.get("/metrics").status_code == 403
        assert server.http.get("/frontend/settings").json()["keyRequired"]
        with pytest.raises(openai.AuthenticationError):
            server.openai.models.list()
        assert server.openai.with_options(api_key="sesame").models.retrieve("export").target == "de"
        table = {"file": ("a.csv", "en,de\nred fox 7,\n")}
        assert post(
            "/translate_file", data=FOX | {"review_below": 99}, files=table, headers=bearer
        ).is_success

        body = b"q=red+fox&target=de&api_key=sesame"
        with begun(server, len(body)) as connection:
            server.process.send_signal(signal.SIGTERM)
            until(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)))
            connection.sendall(body)
            assert b"RED FOX" in connection.makefile("rb").read()
        log = finish(server.process)
    assert "fox" not in log.lower() and "sesame" not in log
