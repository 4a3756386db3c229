"""The cache is never trusted blindly."""

import errno
import gzip
import os
import shutil

import pytest

from seqtrain.data import texts
from seqtrain.store import cache
from tests.support import after_update, prepared, rows, toy_pairs


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", str(tmp_path / "cache"))


def examples(job):
    train = prepared(job).data.train
    return [e.ids["source"].tolist() for e in train.examples(range(60))], list(train.texts())


@pytest.mark.slow
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("damage", [lambda b: bytes(len(b)), lambda b: b[:-1], None])
def test_any_damaged_entry_is_made_again(tmp_path, job, monkeypatch, damage, large):
    if large:
        monkeypatch.setattr(cache, "_LARGE_FILE", 0)
    expected = examples(job)
    for kind in ("ids", "vocab", "texts"):
        for path in tmp_path.glob(f"cache/{kind}/*/*"):
            stat = path.stat()
            if damage:
                path.write_bytes(damage(path.read_bytes()))
                os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
            else:
                path.unlink()
        assert examples(job) == expected


def test_large_entries_that_are_untouched_are_not_read_again(job, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_FILE", 0)
    monkeypatch.setattr(texts, "fingerprint", cache.sha256)
    expected = examples(job)
    monkeypatch.setattr(cache, "checksum", pytest.fail)
    assert examples(job) == expected


def test_a_file_that_is_replaced_between_hashing_and_reading_is_hashed_again(
    tmp_path, job, monkeypatch
):
    path, copy = tmp_path / "train.source", texts._copy
    original = path.read_text()

    def replacing(files, *arguments):
        if path in files.paths:
            path.write_text(original.replace("fox", "cat"))
        copy(files, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(texts, "_copy", replacing)
        during = prepared(job).stored.record.fingerprints
    assert during == prepared(job).stored.record.fingerprints
    path.write_text(original)
    assert [fields["source"] for fields in examples(job)[1]] == [s for s, _ in toy_pairs(60)]


def test_a_run_outlives_its_cache(tmp_path, job, cli):
    with after_update(1, lambda: shutil.rmtree(tmp_path / "cache")):
        cli(*job, "train.max_updates=3", "run.dir=run")
    assert rows("run", "valid")[0]["examples"] == 7


def test_a_full_cache_is_named(tmp_path, job, cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(texts, "_copy", full)
    assert f"the cache {tmp_path / 'cache'}: No space" in cli(*job, status=1).err


def test_endless_blank_lines_are_refused(tmp_path, job, refused, monkeypatch):
    monkeypatch.setattr("seqtrain.data.lines.MAX_BLANK_LINES", 1000)
    (tmp_path / "train.source").write_bytes(gzip.compress(b"\n" * 10**6))
    assert "line 1001: more than the limit" in refused(*job)
