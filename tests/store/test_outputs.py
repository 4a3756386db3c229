"""No command replaces what it reads, and what is private stays private."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from seqtrain.errors import RunError
from seqtrain.store.cache import cached
from seqtrain.store.outputs import Outputs
from tests.support import finish, snapshot, start, write_lines


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_no_input_and_nothing_of_a_run_is_replaced(trained, refused):
    shutil.copytree(trained, "run")
    write_lines(Path("pairs.tsv"), ["fox\tFOX"])
    before = snapshot(".") | snapshot(trained.parent)
    assert "also an input" in refused("predict", "run", "--path=pairs.*", "--output=pairs.tsv")
    assert "also an input" in refused("evaluate", "run", f"--report={trained.parent}/valid.target")
    for own in ("run/train.log", "run/model/best.json", next(Path("run/outputs").iterdir())):
        assert "belongs to" in refused("predict", "run", "--path=pairs.tsv", f"--output={own}")
    assert "lines of text" in refused("predict", "run", "--path=pairs.tsv", "--output=out.xlsx")
    assert snapshot(".") | snapshot(trained.parent) == before


@pytest.mark.slow
def test_the_file_behind_stdin_is_an_input(trained):
    with write_lines(Path("in"), ["fox"]).open() as stdin:
        errors = finish(start("predict", trained, "--output=in", stdin=stdin), status=2)
    assert "also an input" in errors and Path("in").read_text() == "fox\n"


def test_a_file_keeps_its_permissions_and_new_ones_are_as_private_as_their_input(job, cli):
    write_lines(Path("old"), ["x"]).chmod(0o640)
    with Outputs().text(Path("old")) as stream:
        stream.write("y")
    assert (mode("old"), Path("old").read_text()) == (0o640, "y")
    Path("train.source").chmod(0o600)
    cli("tool", "split_corpus", "--source=train.source", "--target=train.target", "--output=parts")
    assert {mode(path) for path in Path("parts").iterdir()} == {0o600}
    assert mode(cached("private", 1, lambda folder: None)) == 0o700


@pytest.mark.parametrize("folder", [".", "/dev/shm"])
def test_an_interruption_leaves_the_old_file(folder):
    path = write_lines(Path(folder, f"seqtrain-test-{os.getpid()}"), ["old"])
    try:
        with pytest.raises(KeyboardInterrupt), Outputs().text(path):
            raise KeyboardInterrupt
        assert path.read_text() == "old\n"
    finally:
        path.unlink()


@pytest.mark.parametrize(
    "error",
    [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), Exception("I/O error: File too large (27)")],
)
def test_a_full_disk_is_one_error_with_the_path(error):
    with pytest.raises(RunError, match="cannot write export"), Outputs().folder(Path("export")):
        raise error
    assert not os.listdir()


def test_tools_write_into_no_folder_that_holds_anything(job, cli, refused):
    files = ["--source=train.source", "--target=train.target", "--output=parts"]
    cli("tool", "split_corpus", *files)
    for tool in ("split_corpus", "clean_corpus"):
        assert "already exists" in refused("tool", tool, *files)
