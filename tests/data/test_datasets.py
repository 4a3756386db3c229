import functools
import hashlib
import http.server
import threading

import pytest

from seqtrain.data.datasets import prepare_dataset, pronunciations
from seqtrain.data.download import fetch, has_hash
from seqtrain.errors import UserError

CONTENT = b"chat\tS a\n"
HASH = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "words.tsv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_download_is_verified_and_kept(tmp_path, server):
    assert fetch(f"{server}/words.tsv", "set/words.tsv", has_hash(HASH)).read_bytes() == CONTENT
    (tmp_path / "words.tsv").unlink()
    assert fetch(f"{server}/words.tsv", "set/words.tsv", has_hash(HASH)).read_bytes() == CONTENT


def test_a_wrong_or_missing_download_leaves_nothing(tmp_path, server):
    with pytest.raises(UserError, match="not the published file"):
        fetch(f"{server}/words.tsv", "set/words.tsv", has_hash("0" * 64))
    with pytest.raises(UserError, match=r"set/other\.tsv .*SEQTRAIN_DATA_MIRROR"):
        fetch(f"{server}/other.tsv", "set/other.tsv", has_hash(HASH))
    assert not list(tmp_path.glob("cache/**/*.tsv"))


@pytest.mark.parametrize("failures", [2, 3])
def test_a_download_that_is_cut_short_is_tried_again_and_never_kept(
    tmp_path, server, monkeypatch, failures
):
    cuts = iter([3] * failures + [None])
    monkeypatch.setattr(
        http.server.SimpleHTTPRequestHandler,
        "copyfile",
        lambda self, source, output: output.write(source.read()[: next(cuts)]),
    )
    if failures == 3:
        with pytest.raises(UserError, match="cut short at 3 of 9 bytes"):
            fetch(f"{server}/words.tsv", "words.tsv", lambda path: None)
        assert not list(tmp_path.glob("cache/**/*.tsv"))
    assert fetch(f"{server}/words.tsv", "words.tsv", lambda path: None).read_bytes() == CONTENT


def test_the_mirror_comes_first_and_is_verified_too(tmp_path, server, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_DATA_MIRROR", str(tmp_path))
    assert fetch(f"{server}/absent", "words.tsv", has_hash(HASH)) == tmp_path / "words.tsv"
    with pytest.raises(UserError, match="not the published file"):
        fetch(f"{server}/absent", "words.tsv", has_hash("0" * 64))


def test_a_public_set_becomes_aligned_files(tmp_path, server, monkeypatch, cli):
    monkeypatch.setattr(
        pronunciations, "fetch_public", lambda n: fetch(f"{server}/words.tsv", n, has_hash(HASH))
    )
    cli("tool", "prepare_dataset", "sigmorphon2020", "--language", "hun", "--output", "out")
    assert (tmp_path / "out/valid.source").read_text() == "chat\n"
    assert (tmp_path / "out/test.target").read_text() == "S a\n"
    with pytest.raises(UserError, match=r"data\.language=xx: .* fre"):
        prepare_dataset("sigmorphon2020", "xx")


def test_the_demo_dictionary_has_no_stress_marks_and_is_split_by_word():
    splits = pronunciations.read_current("en")
    train, valid = ({word for word, _ in splits[name]} for name in ("train", "valid"))
    assert len(valid) == 2000
    assert not train & valid
    assert not any(
        char.isdigit() or char == "#" for _, sounds in splits["train"] for char in sounds
    )
    assert {s for w, s in splits["train"] + splits["valid"] if w == "read"} == {"R EH D", "R IY D"}
